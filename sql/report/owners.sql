-- The current list by owner and offer.
select owner, offer, count(*) as contact_count, sum(expected_profit) as expected_profit
from risk_scores
where cutoff_date = (select cutoff_date from current_cutoff) and action = 'contact'
group by owner, offer
order by owner, offer
