-- One row per category that is common enough before $cutoff, but not universal, to be a feature.
with past as (
    select column_key, category, sum(row_count) as row_count from {{ tallies }} where day < $cutoff group by all
),

shares as (
    select
        column_key,
        lower(category) as name,
        list(category order by category) as spellings,
        sum(row_count) / (select row_count from past where column_key is null) as share
    from past
    where category is not null
    group by all
)

select column_key, name, spellings
from shares
where share >= 0.02 and share < 1
qualify row_number() over (partition by column_key order by share desc, name) <= 8
order by column_key, name
