-- One row per column of a file and way in which its values are written.
select place, form, sum(row_count)::bigint, coalesce(min(example), '')[:100], bool_and(is_tidy), bool_and(value is null)
from samples
group by place, form
order by place, form
