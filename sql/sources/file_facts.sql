-- One row: how many rows a Parquet file has, and what staging noted about its origin.
select
    (select sum(num_rows)::bigint from parquet_file_metadata({{ file }})),
    (select any_value(decode(value)) from parquet_kv_metadata({{ file }}) where key = '{{ key }}'::blob)
