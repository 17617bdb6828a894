-- One row per `row_id` and spell: subscriptions in `known` that overlap or follow within the grace.
with ordered as (
    select
        row_id,
        started_at,
        coalesce(ended_at, 'infinity') as ended_at,
        is_churn
    from known
),

-- Most customers have one subscription, and need no sorting.
several as (
    select row_id from ordered group by row_id having count(*) > 1
),

marked as (
    select
        *,
        coalesce(
            started_at > max(ended_at) over earlier + to_months($grace_months) + to_days($grace_days), true
        ) as opens_spell
    from ordered
    semi join several using (row_id)
    window earlier as (
        partition by row_id order by started_at, ended_at rows between unbounded preceding and 1 preceding
    )
),

numbered as (
    select *, sum(opens_spell::integer) over (partition by row_id order by started_at) as spell_number
    from marked
)

select
    row_id,
    spell_number::integer as spell_number,
    min(started_at) as started_at,
    max(ended_at) as ended_at,
    max((ended_at, started_at, is_churn))[3] as is_churn
from numbered
group by row_id, spell_number
union all
select row_id, 1, started_at, ended_at, is_churn
from ordered
anti join several using (row_id)
