-- One row per file, column and distinct value. The commonest spellings are recognised here, by
-- cheap tests, and share a row. The others have no form yet, and are looked at closely in later steps.
{% from "sources/iso.sql" import iso, iso_with_offset, zoned %}
create or replace temp table samples as
with stored as {{ "" if has_many_files else "not" }} materialized (
    select *, {{ file }} as file from ({{ stored }})
),

{% for scan in scans %}
{% set value, place = scan.columns.values() | first, scan.columns | first %}
cells_{{ loop.index }} as (
    {% if scan.is_native %}
    -- The roles that must be filled.
    select file, {{ place }} as place, null::varchar as cell, 1 as repeats from stored
    where {{ value }} is null {% if scan.expected == "time" %}or {{ value }} = 'infinity' or {{ value }} = '-infinity'{% endif %}

    {% elif scan.columns | length > 1 %}
    select
        file, unnest({{ scan.columns | list }}) as place,
        unnest([{{ scan.columns.values() | join(", ") }}]) as cell, 1 as repeats
    from stored
    {% elif scan.expected == "id" %}
    -- Ids that need no cleaning are passed over, but for a few that show what they look like.
    {% for test in ("needs_a_look", "not needs_a_look limit 20") %}
    (
        select file, {{ place }} as place, cell, 1 as repeats
        from (
            select file, {{ value }} as cell, case
                when cell is null or strlen(cell) < 5 or strlen(cell) <> length(cell) then true
                when cell >= 'A' then cell[-1] < '!'
                else not regexp_full_match(cell, '[\w-]+')
            end as needs_a_look
            from stored
        )
        where {{ test }}
    ) {{ "" if loop.last else "union all" }}
    {% endfor %}
    {% elif scan.is_repetitive %}
    select file, {{ place }} as place, {{ value }} as cell, count(*) as repeats from stored group by file, cell
    {% else %}
    select file, {{ place }} as place, {{ value }} as cell, 1 as repeats from stored
    {% endif %}
),

recognised_{{ loop.index }} as (
    select *, case
        when cell is null then 'blank'
    {% if scan.expected == "any" %}
        when regexp_full_match(cell, '-?(\d{1,15}\.(\d\d?|\d{4,})|0\.\d{3})') then 'point'
        when regexp_full_match(cell, '1[0-2]|\d') then 'small_integer'
        when regexp_full_match(cell, '-?[1-9]\d{0,14}') then 'integer'
        {% if not date_formats %}
        -- Codes, addresses and links, which are nearly all distinct.
        when regexp_full_match(cell, '\w+[_@][\w.@-]*\w|[\w.+-]+@[\w.-]+|[A-Za-z]+\d\w*|[\da-f-]{32,36}|https?://[!-~]+')
            then 'text'
        {% endif %}
    {% endif %}
    {% if scan.expected not in ("id", "text") and not scan.is_native %}
        when regexp_full_match(cell, '{{ iso }}') and try_cast(cell as timestamp) is not null then 'time'
        when regexp_full_match(cell, '{{ iso_with_offset }}')
            and try_cast({{ zoned("cell") }} as timestamptz) is not null then 'time_with_offset'
    {% endif %}
    end::varchar as form
    from cells_{{ loop.index }}
){{ "" if loop.last else "," }}
{% endfor %}

{% for scan in scans %}
select
    file, place, '{{ scan.expected }}' as expected, form, if(form is null, cell, null) as value,
    sum(repeats)::bigint as row_count, min(cell) as example
from recognised_{{ loop.index }}
group by file, place, form, value
{{ "" if loop.last else "union all" }}
{% endfor %}
