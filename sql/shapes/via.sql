-- One row per row of a file and customer whom it reaches. Rows from before the first link follow that link.
select
    unnest(links.customers) as _customer,
    own._customer as _via,
{% if not config.user %}
    own._customer as _user,
{% endif %}
{% if is_dated %}
    {{ "greatest(own._known_at, since)" if config.known_at else "since" }} as _known_at,
{% endif %}
    own.* exclude (_customer{{ ", _known_at" if is_dated and config.known_at else "" }})
from ({{ rows }}) as own
{% if is_dated and (config.time or config.start or config.valid_from) %}
asof join ({{ links }}) as links on own._customer = links.key and own._time >= links.applies_from
{% else %}
join ({{ links }}) as links on own._customer = links.key
{% endif %}
