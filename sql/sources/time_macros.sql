-- Reading times, as local times of the project's zone. What does not fit is NULL.
{% from "sources/iso.sql" import iso, iso_with_offset, zoned %}

create or replace temp macro local_time(utc) as
    {{ "utc" if timezone == "UTC" else "timezone(" ~ timezone | literal ~ ", timezone('UTC', utc))" }};

{% include "sources/spelt_time_macros.sql" %}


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

-- `format` is a place among the source's `date_format`s, or NULL.
create or replace temp macro formatted_time(tidied, format) as
    {% if date_formats %}
    list_filter([case format
        {% for written in date_formats %}
        when {{ loop.index0 }} then try_strptime(tidied, {{ written | literal }})::timestamp
        {% endfor %}
    end], lambda time: year(time) >= 1000)[1];
    {% else %}
    null::timestamp;
    {% endif %}

create or replace temp macro read_time(tidied, day_first, format) as case
    when formatted_time(tidied, format) is not null then formatted_time(tidied, format)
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
    when regexp_full_match(tidied, '(19|20)\d\d[-/M]?\d\d') then try_strptime(tidied[:4] || tidied[-2:], '%Y%m')
    when regexp_full_match(tidied, '\d\d?[-/](19|20)\d\d') then try_strptime(replace(tidied, '-', '/'), '%m/%Y')
    when regexp_full_match(tidied, '\d+([.,]\d+)?') then counted_time(tidied)
    -- A month with no day, such as Feb 2024, stands for its 1st.
    else list_transform([time_parts(regexp_replace(tidied, '^(\pL+)[ -](\d{4})$', '1 \1 \2'))], lambda p: from_parts(p, day_first))[1]
end;

{% if timezone != "UTC" %}
-- For a column whose header says UTC. Offsets and epoch numbers are converted already, and a bare date is no instant.
create or replace temp macro read_time_in_utc(tidied, day_first, format) as list_transform(
    [read_time(tidied, day_first, format)],
    lambda time: case
        when regexp_matches(tidied, '(?i)\d(z| ?(utc|gmt))|:\d\d([.,]\d+)?( ?[ap]m)? ?[+-]\d') then time
        when regexp_full_match(tidied, '\d{9,13}(\.\d+)?|\d{15,}(\.0)?') then time
        when time = date_trunc('day', time) and not contains(tidied, ':') then time
        else local_time(time)
    end
)[1];
{% endif %}
