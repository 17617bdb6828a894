-- One row per customer: what the source shows for them now.
select
{% for key in columns %}
    {{ key | identifier }},
{% endfor %}
    _customer
from ({{ rows }})
qualify row_number() over (
    partition by _customer order by {% for term in order %}{{ term }} desc, {% endfor %}_row desc
) = 1
