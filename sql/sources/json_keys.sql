-- One row per key that any line of a JSON Lines file has in the object at `parent`.
with objects as (
    {% if parent %}
    select json -> {{ parent | literal }} as object from {{ objects }} where json_type(object) = 'OBJECT'
    {% else %}
    select if(json_type(json) = 'OBJECT', json, error('a line is no object')) as object from {{ objects }}
    {% endif %}
),

shapes as (
    select distinct json_keys(object) as keys, json_type(object, '$.*') as types from objects
),

members as (
    select unnest(keys) as key, unnest(types) as type from shapes
)

select key, bool_or(type = 'OBJECT'), bool_or(type not in ('OBJECT', 'NULL')) from members group by key
