-- One row per training row: days from its cutoff to the first contact before its window's end, if any.
select min(floor((epoch(contacted_at) - epoch(cutoff)) / 86400)) as contact_days
from training_rows
left join contacts
    on contacts.customer_id = training_rows.customer_id and contacted_at >= cutoff and contacted_at < window_ends
group by position
order by position
