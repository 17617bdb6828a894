{# A float as text. Past `exact_below` it has lost digits, which an exponent shows, as in a spreadsheet. #}
case
    when not isfinite({{ value }}) then null
    when abs({{ value }}) >= {{ exact_below }} then printf('%.16E', {{ value }})
    when {{ value }} = trunc({{ value }}) then {{ value }}::bigint::varchar
    else {{ value }}::varchar
end
