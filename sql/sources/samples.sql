{#
    The distinct values of one column of `stored`. The commonest spellings are recognised here, with
    one cheap test, and share a row with a `known_form`, so that only the others are looked at closely.
#}
{% macro samples(column) %}
{% if column.native %}
    select 'blank' as known_form, null::varchar as value, count(*) as row_count, '' as example
    from stored
    {# Only the roles that must be filled are worth reading. #}
    where {{ column.value ~ " is null" if column.expected in ("id", "time") else "false" }}
    having row_count > 0
{% else %}
    select known_form, if(known_form is null, cell, null) as value, count(*) as row_count, min(cell) as example
    from (
        select {{ column.value }} as cell, case
        {% if column.expected == "id" %}
            when regexp_full_match(cell, '\d+') then 'integer'
            when regexp_full_match(cell, '[\w-]{5,}|[\w.+-]+@[\w.-]+') then 'text'
        {% elif column.expected != "text" %}
            {% if column.expected == "any" %}
            when regexp_full_match(cell, '-?\d{1,15}\.(\d\d?|\d{4,})') then 'point'
            when regexp_full_match(cell, '[1-9]\d{2,14}') then 'integer'
            {% endif %}
            when is_iso(cell) and try_cast(cell as timestamp) is not null then 'time'
            when is_iso_with_offset(cell) and try_cast(cell as timestamptz) is not null then 'time'
        {% endif %}
            when cell is null then 'blank'
        end as known_form
        from stored
    )
    group by all
{% endif %}
{% endmacro %}
