-- One row per row of a database table, from the CSV file that it was streamed into.
select *
from read_csv(
    {{ file }}, auto_detect = false, header = true, delim = ',', quote = '"', escape = '"',
    max_line_size = {{ max_bytes }}, hive_partitioning = false,
    columns = { {% for name, type in types.items() %}{{ name | literal }}: '{{ type }}', {% endfor %} }
)
