-- One row: a Parquet file's rows, what staging noted about it, its columns of few distinct values,
-- those of none, and those in Spark's INT96.
with columns as (
    select
        path_in_schema as name,
        sum(total_uncompressed_size) / sum(num_values) as bytes_per_row,
        sum(stats_null_count) = sum(num_values) as is_empty,
        bool_or(type = 'INT96') as is_int96
    from parquet_metadata({{ file }})
    group by name
)

select
    (select sum(num_rows)::bigint from parquet_file_metadata({{ file }})),
    (select any_value(decode(value)) from parquet_kv_metadata({{ file }}) where key = '{{ key }}'::blob),
    (select coalesce(list(name), []) from columns where bytes_per_row < 3),
    (select coalesce(list(name), []) from columns where is_empty),
    (select coalesce(list(name), []) from columns where is_int96)
