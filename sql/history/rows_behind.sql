-- One row per customer in `wanted` of whom the source speaks, for one column that `exclude_when` reads.
-- Dated rows may age out, so any one will do. In other tables each row may be one person's opt-out.
with own as not materialized (
    select _customer, {{ key | identifier }} as value from ({{ rows }})
)

select
    _customer,
    {{ key | literal }} as column_key,
    {{ "string_agg(distinct value::varchar order by value::varchar)" if is_consent and is_undated else "null::varchar" }}
        as consent,
{% if is_undated %}
    count(*) as row_count,
    count(value) as filled_count,
    (select count(value) >= {{ dense_share }} * count(*) from own) as is_dense
{% else %}
    1 as row_count,
    0 as filled_count,
    false as is_dense
{% endif %}
from own
semi join wanted using (_customer)
{% if is_events %}
where value is not null
{% endif %}
group by _customer
