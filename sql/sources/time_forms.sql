-- Gives a form to the samples that are left: they are times, or nothing that can be read.
create or replace temp table samples as
with readings as (
    select
        *,
        if(form is null, text, null) as candidate,
        expected = 'maybe_time' and regexp_full_match(candidate, '\d+(\.0)?') as is_count,
        [{% for format in format_by_place %}{{ format }}, {% endfor %}][place + 1]::integer as format,
        read_time(candidate, true, format) as day_first,
        read_time(if(regexp_matches(candidate, '^\d{4}'), null, candidate), false, format) as month_first
    from samples
)

select file, place, value, row_count, example, is_tidy, case
    when candidate is null then form
    when expected = 'any' and format is null and regexp_full_match(candidate, '(\d+|\pL+)[-/ M]\d+') then 'text'
    when is_count and day_first is not null then 'counted_time'
    when is_count then if(contains(candidate, '.'), 'point', 'integer')
    when day_first is null then if(month_first is null, 'text', 'month_first')
    when day_first = month_first or regexp_matches(candidate, '^\d{4}') then 'time'
    when month_first is null then 'day_first'
    when day(day_first) = 1 then 'first_if_day_first'
    when day(month_first) = 1 then 'first_if_month_first'
    else 'either_order'
end as form
from readings
