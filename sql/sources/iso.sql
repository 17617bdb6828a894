{# The spellings of a time that DuckDB's own casts read correctly. #}
{% set iso = '\\d{4}-\\d\\d-\\d\\d([ T]\\d\\d:\\d\\d(:\\d\\d(\\.\\d+)?)?)?' %}
{% set iso_with_offset = '\\d{4}-\\d\\d-\\d\\d[ T]\\d\\d:\\d\\d:\\d\\d(\\.\\d+)?(Z| ?[+-]\\d\\d(:?\\d\\d)?)' %}
{% macro zoned(value) %}replace(replace({{ value }}, ' -', '-'), ' +', '+'){% endmacro %}
