-- One row per cohort row: how its customer's dated columns changed before the cutoff.
with past as (
    select row_id, cutoff, log.*, try_cast(step as decimal(30, 9)) as exact_step
    from cohort
    left join {{ log }} as log on log.customer_key = cohort.customer_key and changed_at < cutoff
)

select
    row_id,
{% for n in positions %}
    {% set own = "position = " ~ n %}
    count(*) filter ({{ own }}) as changes_{{ n }},
    count(*) filter ({{ own }} and step < 0) as decreases_{{ n }},
    coalesce(sum(exact_step) filter ({{ own }} and changed_at >= cutoff - interval 3 months), 0) as change_3m_{{ n }},
    min((epoch_us(cutoff) - epoch_us(changed_at)) // 86400000000) filter ({{ own }}) as days_since_change_{{ n }},
    arg_max(previous, (changed_at, previous)) filter ({{ own }}) as previous_{{ n }},
    arg_max(current, (changed_at, previous, current)) filter ({{ own }}) as current_{{ n }},
    max(changed_at) filter ({{ own }}) as changed_at_{{ n }},
{% endfor %}
from past
group by row_id
