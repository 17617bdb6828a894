-- One row per row of `{{ moments }}` and subscription, as it was known at that row's cutoff.
select
    moments.row_id,
    moments.cutoff,
    versions.* exclude (end_known_at, known_from, known_until) replace (
        if(end_known_at < cutoff, ended_at, null) as ended_at,
        if(notice_at < cutoff, notice_at, null) as notice_at
    )
from {{ versions }} as versions
join {{ moments }} as moments using (customer_key)
where known_from < cutoff and cutoff <= known_until
