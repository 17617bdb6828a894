-- One row per event, less those on days that another file gives. `dropped` lists them as "file day,file day".
select * exclude (_file)
from ({{ events }}) as events
anti join (
    select split_part(pair, ' ', 1)::bigint as file, split_part(pair, ' ', 2)::date as day
    from unnest(split({{ dropped }}, ',')) as listed(pair)
) as dropped on events._file = dropped.file and events._time::date = dropped.day
