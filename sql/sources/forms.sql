-- One row per column and way in which its values are written.
select
    place,
    form,
    sum(row_count)::bigint as row_count,
    coalesce(arg_min(example, (file, example)), '')[:100] as example,
    list(distinct file) as files,
    bool_and(is_tidy) as is_tidy,
    bool_and(value is null) as is_plain,
    list(distinct regexp_extract(value, '\p{Sc}')) as currency_signs,
    list(distinct regexp_extract(
        if(form = 'day_first' or form like 'first_if%', value, null), '^\D*(\d+\D\d+\D\d+)', 1
    )) as dates
from samples
group by place, form
order by place, form
