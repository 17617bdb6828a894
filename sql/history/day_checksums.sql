-- One row per file and day: how many events it has, and a checksum that their order does not change.
select
    _file,
    _time::date::varchar as day,
    count(*) as row_count,
    sum(hash(_customer, _time{% for key in columns %}, {{ key | identifier }}{% endfor %})) as checksum
from ({{ events }})
group by _file, _time::date
