-- One row per cohort row: the customer's latest attributes that were known at its cutoff.
select
    row_id,
{% for key in columns %}
    attributes.{{ key | identifier }} as value_{{ loop.index }},
{% endfor %}
    cohort.cutoff
from {{ moments }} as cohort
join ({{ rows }}) as attributes on hash(_customer) = cohort.customer_key
{% if times %}
where greatest({{ times | join(", ") }}) < cohort.cutoff
{% endif %}
-- Rows of the same time are settled by their values, never by their order.
qualify row_number() over (
    partition by row_id
    order by
{% for term in times + columns %}
        attributes.{{ term | identifier }} desc,
{% endfor %}
        row_id
) = 1
