-- One row per day of a file: how many events it has, and a checksum that their order does not change.
select
    _time::date::varchar as day,
    count(*) as row_count,
    sum(hash(_customer, _time{% for key in columns %}, {{ key | identifier }}{% endfor %})) as checksum
from ({{ events }})
group by _time::date
