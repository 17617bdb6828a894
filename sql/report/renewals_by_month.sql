-- One row per calendar month with a known renewal, at the current cutoff.
select
    date_trunc('month', renewal_date)::date as month,
    count(*) as renewal_count,
    count(if(has_notice, 1, null)) as notice_count,
    coalesce(fsum(amount), 0) as amount,
    coalesce(fsum(amount * ending_probability), 0) as amount_lost
from renewals
where cutoff_date = $1
group by month
order by month
