{# An end, or NULL for a date that stands for "no end yet". Time zones move 1970-01-01 by up to a day. #}
case
    when ({{ value }}) not between '1900-01-03' and '2998-12-30' then null
    when ({{ value }}) between '1969-12-31' and '1970-01-01 23:59:59' then null
{% for day in placeholders %}
    when ({{ value }})::date = {{ day | literal }} then null
    {% if is_utc %}
    when timezone('UTC', ({{ value }})::timestamptz)::date = {{ day | literal }} then null
    {% endif %}
{% endfor %}
    else {{ value }}
end
