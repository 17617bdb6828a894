-- One row per column and way in which its values are written, over all the rows of a file.
{% from "sources/samples.sql" import samples %}
with stored as not materialized ({{ stored }}),

samples as (
{% for column in columns %}
    select {{ loop.index0 }} as place, '{{ column.expected }}' as expected, * from ({{ samples(column) }})
    {{ "" if loop.last else "union all" }}
{% endfor %}
),

tidied as (
    select *, if(known_form is null, tidy(value), null) as text from samples
),

readings as (
    select
        *,
        expected in ('time', 'end') as needs_time,
        expected not in ('id', 'text') and regexp_matches(text, '\d') as has_digits,
        regexp_full_match(text, '\d+([.,]\d+)?') as is_count,
        if(has_digits and not needs_time, read_number(text, '.'), null) as with_point,
        if(has_digits and not needs_time, read_number(text, ','), null) as with_comma,
        needs_time or (has_digits and if(is_count, expected = 'maybe_time' and with_point = with_comma, with_point is null))
            as may_be_time,
        if(may_be_time, read_time(text, true), null) as day_first,
        if(may_be_time, read_time(text, false), null) as month_first
    from tidied
),

forms as (
    select *, case
        when known_form is not null then known_form
        when is_blank(text) or (expected = 'end' and is_no_end_word(text)) then 'blank'
        when expected = 'id' then case
            when is_rounded_id(text) then 'rounded'
            when text in ('NA', 'None') then 'gap'
            else if(regexp_full_match(text, '[\d.]+'), 'integer', 'text')
        end
        when is_gap(text) then 'gap'
        when coalesce(day_first, month_first) is not null and (needs_time or not is_version(text)) then case
            when is_count and not needs_time then 'counted_time'
            when day_first = month_first then 'time'
            when month_first is null then 'day_first'
            when day_first is null then 'month_first'
            else 'either_order'
        end
        when needs_time then 'text'
        when lower(text) in ('true', 'false') then 'flag'
        when regexp_full_match(text, '0\d+|\d{16,}|\d+E\d+') then 'code'
        when regexp_full_match(text, '1[0-2]|\d') then 'small_integer'
        when with_point = with_comma then 'integer'
        when with_point is not null and with_comma is not null
            then if(contains(text, ','), 'comma_or_thousands', 'point_or_thousands')
        when with_point is not null then 'point'
        when with_comma is not null then 'comma'
        when regexp_full_match(text, '\d+ ?(\+|(-|–|to) ?\d+|or \w+)|[<>≤≥]=? ?\d+') then 'band'
        else 'text'
    end as form,
    if(form = 'day_first' and formatted_time(text) is null, short_date_ends(text), null) as ends
    from readings
)

select
    place,
    form,
    sum(row_count)::bigint,
    min(example),
    bool_and(value is null or value is not distinct from read_id(value)),
    -- 24/02/14 is taken to end with its year, unless that field varies as days do.
    coalesce(max(ends[2]) <= 31 and max(ends[2]) - min(ends[2]) > max(ends[1]) - min(ends[1]), false)
from forms
group by place, form
order by place, form
