-- Reading times, as local times of the project's zone. What does not fit is NULL.
{% from "sources/iso.sql" import iso, iso_with_offset %}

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

create or replace temp macro month_number(field) as case
    when field < 'a' then field
    {% for names in [
        "jan(uary?|vier|v)?|ene(ro)?", "feb(ruary?|rero)?|f[ée]vr?(ier)?", "mar(ch|s|zo)?|mär(z)?|mrz",
        "apr(il)?|a[vb]r(il)?", "ma[yi]|mayo", "jun(e|io?)?|juin", "jul(y|io?)?|juil(let)?",
        "aug(ust)?|ago(sto)?|août", "sep(t|tember|ti?embre)?", "o[ck]t(ober|[ou]bre)?",
        "nov(ember|i?embre)?", "d[eé][cz](ember|embre)?|dic(iembre)?"] %}
    when regexp_full_match(field, '{{ names }}') then '{{ loop.index }}'
    {% endfor %}
end;

create or replace temp macro full_year(field) as
    case length(field) when 4 then field when 2 then if(field < '69', '20', '19') || field end;

create or replace temp macro from_parts(p, day_first) as try_cast(
    case
        when length(p.a) = 4 and p.a < 'a' then if(length(p.c) <= 2, p.a || '-' || month_number(p.b) || '-' || p.c, null)
        when p.a < 'a' and (day_first or p.b >= 'a') then full_year(p.c) || '-' || month_number(p.b) || '-' || p.a
        else full_year(p.c) || '-' || month_number(p.a) || '-' || p.b
    end || case
        when p.hour = '' then ''
        when p.half = '' then ' ' || p.hour
        when p.hour::int <= 12 then ' ' || (p.hour::int % 12 + if(p.half = 'p', 12, 0))
    end || if(p.hour = '', '', ':' || p.minute || ':' || if(p.second = '', '00', replace(p.second, ',', '.')))
    as timestamp
);

create or replace temp macro with_offset(clock, p) as if(
    p.utc = '' and p.sign = '',
    clock,
    local_time(clock - to_minutes(
        if(p.sign = '-', -1, 1) * (('0' || p.offset_hours)::int * 60 + ('0' || p.offset_minutes)::int)
    ))
);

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

create or replace temp macro formatted_time(value) as
    {% if date_format %}
    list_filter([try_strptime(tidy(value), {{ date_format | literal }})::timestamp], lambda time: year(time) >= 1000)[1];
    {% else %}
    null::timestamp;
    {% endif %}

create or replace temp macro read_time(value, day_first) as coalesce(formatted_time(value), case
    when value is null then null
    when regexp_full_match(value, '{{ iso }}') then try_cast(value as timestamp)
    when regexp_full_match(value, '{{ iso_with_offset }}')
        then local_time(make_timestamp(epoch_us(try_cast(value as timestamptz))))
    when regexp_full_match(tidy(value), '\d+([.,]\d+)?') then counted_time(tidy(value))
    else list_transform([time_parts(tidy(value))], lambda p: with_offset(from_parts(p, day_first), p))[1]
end);
