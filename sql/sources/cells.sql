-- One row per line of some regular CSV files, as text, less empty lines and repeats of the header.
select
{% if files | length > 1 %}
    file_index::integer as {{ file_number }},
{% endif %}
{% for name in names %}
    c{{ loop.index0 }} as {{ name | identifier }},
{% endfor %}
from read_csv(
    [{{ files | join(", ") }}], auto_detect = false, header = true, strict_mode = true, null_padding = {{ spare > 0 }},
    delim = {{ delimiter | literal }}, quote = '"', escape = '"', max_line_size = {{ max_line_bytes }},
    compression = '{{ "gzip" if gzip else "none" }}', hive_partitioning = false,
    columns = { {% for place in range(names | length + spare) %}c{{ place }}: 'varchar', {% endfor %} }
)
where case
    {% for place in range(names | length, names | length + spare) %}
    when trim(c{{ place }}) <> '' then error('a value has no header')
    {% endfor %}
    when c0 >= '!' and not contains(c0, {{ header[0].strip() | literal }}) then true
    else regexp_replace(concat({% for name in names %}c{{ loop.index0 }}, {% endfor %}''), '[\s\x{feff}]', '', 'g')
        not in ('', regexp_replace({{ header | join | literal }}, '\s', '', 'g'))
end
