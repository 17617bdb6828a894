-- One row per month, as rollup.sql counts them: its events, and a checksum of all that their rollup reads.
with days as (
    select
        _time::date - $offset_days::integer as day,
        count(*) as row_count,
        -- Hashed twice, as DuckDB combines the hashes of columns too simply for a sum.
        sum(hash(hash(_customer, _time, _visible_at{% for key in columns %}, {{ key | identifier }}{% endfor %}))) as checksum
    from ({{ events }})
    group by day
)

select year(day) * 12 + month(day) as month, sum(row_count), sum(checksum) from days group by all order by month
