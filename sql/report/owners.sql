-- The current list by owner and offer.
select owner, offer, count(*) as contact_count, sum(expected_profit) as expected_profit
from risk_scores
where cutoff_date = $1 and action = 'contact'
group by owner, offer
order by owner, offer
