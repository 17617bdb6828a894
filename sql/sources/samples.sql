-- One row per column and distinct value of a file. The commonest spellings are recognised here, by
-- cheap tests, and share a row. The others have no form yet, and are looked at closely in later steps.
{% from "sources/iso.sql" import iso, iso_with_offset, zoned %}
create or replace temp table samples as
with stored as not materialized ({{ stored }})

{% for column in columns %}
select
    {{ column.place }} as place,
    '{{ column.expected }}' as expected,
    form,
    if(form is null, cell, null) as value,
    sum(repeats)::bigint as row_count,
    min(cell) as example
from (select *, case
        when cell is null then 'blank'
    {% if column.expected == "any" %}
        when regexp_full_match(cell, '-?(\d{1,15}\.(\d\d?|\d{4,})|0\.\d{3})') then 'point'
        when regexp_full_match(cell, '1[0-2]|\d') then 'small_integer'
        when regexp_full_match(cell, '-?[1-9]\d{0,14}') then 'integer'
    {% endif %}
    {% if column.expected not in ("id", "text") %}
        when regexp_full_match(cell, '{{ iso }}') and try_cast(cell as timestamp) is not null then 'time'
        when regexp_full_match(cell, '{{ iso_with_offset }}') and try_cast({{ zoned("cell") }} as timestamptz) is not null
            then 'time_with_offset'
    {% endif %}
    end::varchar as form
from (
    {% if column.native %}
    -- Only the roles that must be filled are worth reading.
    select null::varchar as cell, 1 as repeats from stored
    where {{ column.value ~ " is null" if column.expected in ("id", "time") else "false" }}
    {% elif column.expected == "id" %}
    -- Ids that need no cleaning are passed over, but for a few that show what they look like.
    select {{ column.value }} as cell, 1 as repeats from stored
    where case
        when position < 20 or cell is null or strlen(cell) < 5 or strlen(cell) <> length(cell) then true
        when cell >= 'A' then cell[-1] < '!'
        else not regexp_full_match(cell, '[\w-]+')
    end
    {% elif column.is_repetitive %}
    select {{ column.value }} as cell, count(*) as repeats from stored group by cell
    {% else %}
    select {{ column.value }} as cell, 1 as repeats from stored
    {% endif %}
))
group by form, value
{{ "" if loop.last else "union all" }}
{% endfor %}
