-- One row per logged contact or draw that was known by the cutoff. A labelled table's draws have no date.
{% for part in parts %}
select
    _customer as customer_id,
    {{ '_time' if is_log else '$1::timestamp' }} as contacted_at,
    {{ "nullif(trim(_offer), '')" if has_arms else 'null::varchar' }} as arm,
    {{ 'try_cast(_chance as double)' if has_chance else 'null::double' }} as chance
from ({{ part }})
where {{ (('greatest(_time, _known_at)' if arrives_late else '_time') ~ ' < $1') if is_log else 'arm is not null' }}
{{ 'union all' if not loop.last }}
{% else %}
select ''::varchar as customer_id, $1::timestamp as contacted_at, '' as arm, 1::double as chance limit 0
{% endfor %}
