-- Reading times, as local times of the project's zone. What does not fit is NULL.
{% from "sources/iso.sql" import iso, iso_with_offset, zoned %}

create or replace temp macro local_time(utc) as
    {{ "utc" if timezone == "UTC" else "timezone(" ~ timezone | literal ~ ", timezone('UTC', utc))" }};

-- The three fields of the date are `a`, `b` and `c`, in the order written.
create or replace temp macro time_parts(tidied) as regexp_extract(
    regexp_replace(
        regexp_replace(
            regexp_replace(lower(tidied), '\pZ', ' ', 'g'), '^(\d\d)([a-z]{3})(\d{2,4}):?', '\1-\2-\3 '
        ),
        '^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)', '\1-\2-\3t\4:\5:\6'
    ),
    '^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?'
    || '(\d{4}|\d\d?|\pL{3,9})(?:st|nd|rd|th)?(?:[-/.年] ?| +(?:of |de )?)'
    || '(\d\d?|\pL{3,10})(?:st|nd|rd|th)?(?:[-/.月] ?|\.?,? +(?:de )?)(\d{4}|\d\d?)[.日]?'
    || '(?:(?:t|,? +(?:at +)?)(\d\d?)[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))? *(?:([ap])\.?m\.?)?'
    || ' *(z|utc|gmt)? ?(?:([+-])(\d\d?):?(\d\d)?)?(?: utc| \(\D+\))?)? ?$',
    ['a', 'b', 'c', 'hour', 'minute', 'second', 'half', 'utc', 'sign', 'offset_hours', 'offset_minutes']
);

{% set months = [
    "jan january janv janvier januar ene enero", "feb february februar febrero fév févr février fevr",
    "mar march mars marzo mär märz mrz", "apr april avr avril abr abril", "may mai mayo",
    "jun june juni junio juin", "jul july juli julio juil juillet", "aug august août ago agosto",
    "sep sept september septembre septiembre", "oct october octobre octubre okt oktober",
    "nov november novembre noviembre", "dec december déc décembre dez dezember dic diciembre"] %}
-- The month's name is looked up in a list of "name:number".
create or replace temp macro month_number(field) as if(field < 'a', field, nullif(split_part(
    '{% for names in months %} {{ names.split() | join(":%02d " % loop.index) }}:{{ "%02d" % loop.index }}{% endfor %}',
    ' ' || field || ':', 2
)[:2], ''));

create or replace temp macro full_year(field) as
    case length(field) when 4 then field when 2 then if(field < '69', '20', '19') || field end;

create or replace temp macro iso_day(p, day_first) as case
    when p.a < 'a' and length(p.a) = 4 then if(length(p.c) <= 2, p.a || '-' || month_number(p.b) || '-' || p.c, null)
    when p.a < 'a' and (day_first or p.b >= 'a') then full_year(p.c) || '-' || month_number(p.b) || '-' || p.a
    else full_year(p.c) || '-' || month_number(p.a) || '-' || p.b
end;

create or replace temp macro iso_clock(p) as if(p.hour = '', '', ' ' || case
    when p.half = '' then p.hour
    when p.hour::int <= 12 then (p.hour::int % 12 + if(p.half = 'p', 12, 0))::varchar
end || ':' || p.minute || ':' || if(p.second = '', '00', replace(p.second, ',', '.')));

create or replace temp macro offset_minutes(p) as
    if(p.sign = '-', -1, 1) * (('0' || p.offset_hours)::int * 60 + ('0' || p.offset_minutes)::int);

create or replace temp macro from_parts(p, day_first) as list_transform(
    [try_cast(iso_day(p, day_first) || iso_clock(p) as timestamp)],
    lambda clock: if(p.utc = '' and p.sign = '', clock, local_time(clock - to_minutes(offset_minutes(p))))
)[1];

-- Spreadsheets count days, and programs count seconds or parts of them. Their ranges do not meet.
create or replace temp macro counted_time(digits) as case
    when regexp_full_match(digits, '(19|20|99)\d{6}(\.0)?') then try_strptime(digits[:8], '%Y%m%d')
    when regexp_full_match(digits, '(19|20)\d{12}') then try_strptime(digits, '%Y%m%d%H%M%S')
    when regexp_full_match(digits, '([1-7]\d{4}|2958465)([.,]\d+)?')
        then timestamp '1899-12-30' + to_milliseconds(round(replace(digits, ',', '.')::double * 864e5)::bigint)
    when regexp_full_match(digits, '([3-9]|[1-4]\d)\d{8}(\.\d+)?')
        then local_time(make_timestamp((digits::decimal(30, 6) * 1000000)::bigint))
    {% for zeros, to_microseconds in [(11, "* 1000"), (14, ""), (17, "// 1000")] %}
    when regexp_full_match(digits, '([3-9]|[1-4]\d)\d{ {{- zeros -}} }(\.0)?')
        then local_time(make_timestamp(digits::bigint {{ to_microseconds }}))
    {% endfor %}
end;

create or replace temp macro formatted_time(tidied) as
    {% if date_format %}
    list_filter([try_strptime(tidied, {{ date_format | literal }})::timestamp], lambda time: year(time) >= 1000)[1];
    {% else %}
    null::timestamp;
    {% endif %}

create or replace temp macro read_time(tidied, day_first) as case
    when formatted_time(tidied) is not null then formatted_time(tidied)
    when tidied is null then null
    when regexp_full_match(tidied, '{{ iso }}') then try_cast(tidied as timestamp)
    when regexp_full_match(tidied, '{{ iso_with_offset }}')
        then local_time(make_timestamp(epoch_us(try_cast({{ zoned("tidied") }} as timestamptz))))
    -- The commonest other spellings, which strptime reads twenty times as fast as `time_parts` does.
    {% for pattern, clock in [
        ("", ""), (" \\d\\d?:\\d\\d", " %H:%M"), (" \\d\\d?:\\d\\d:\\d\\d", " %H:%M:%S"),
        (" [01]?\\d:\\d\\d [AP]M", " %I:%M %p"), (" [01]?\\d:\\d\\d:\\d\\d [AP]M", " %I:%M:%S %p")] %}
    when regexp_full_match(tidied, '\d\d?[./]\d\d?[./][12]\d{3}{{ pattern }}') then if(
        day_first,
        try_strptime(replace(tidied, '.', '/'), '%d/%m/%Y{{ clock }}'),
        try_strptime(replace(tidied, '.', '/'), '%m/%d/%Y{{ clock }}')
    )
    {% endfor %}
    when regexp_full_match(tidied, '\d+([.,]\d+)?') then counted_time(tidied)
    else list_transform([time_parts(tidied)], lambda p: from_parts(p, day_first))[1]
end;
