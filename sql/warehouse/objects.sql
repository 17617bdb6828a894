-- One row per table, view, macro, sequence and type in $database, in the order in which they were made.
with columns as (
    select
        table_oid,
        list(column_name order by column_index) as columns,
        list(column_name) filter (is_generated) as generated
    from duckdb_columns()
    where database_name = $database
    group by table_oid
),

objects as (
    select database_name, schema_name, table_name as name, 'table' as kind, comment, table_oid as oid
    from duckdb_tables()
    union all
    select database_name, schema_name, view_name, 'view', comment, view_oid from duckdb_views() where not internal
    union all
    select database_name, schema_name, function_name, 'macro', comment, function_oid
    from duckdb_functions()
    where not internal
    union all
    select database_name, schema_name, sequence_name, 'sequence', comment, sequence_oid from duckdb_sequences()
    union all
    select database_name, schema_name, type_name, 'type', comment, type_oid from duckdb_types() where not internal
)

select schema_name, name, kind, comment, columns, coalesce(generated, []) as generated
from objects
left join columns on oid = table_oid and kind = 'table'
where database_name = $database
order by oid
