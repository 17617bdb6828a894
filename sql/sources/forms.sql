-- One row per column of a file and way in which its values are written.
select
    place,
    form,
    sum(row_count)::bigint as row_count,
    coalesce(min(example), '')[:100] as example,
    bool_and(is_tidy) as is_tidy,
    bool_and(value is null) as is_plain,
    list_filter(list(distinct regexp_extract(value, '\p{Sc}')), lambda sign: sign <> '') as currency_signs,
    coalesce(list(distinct regexp_extract(value, '^\d+\D\d+\D(\d+)', 1)) filter (form like 'first_if%'), []) as years
from samples
group by place, form
order by place, form
