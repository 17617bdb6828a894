-- Gives a form to the samples that are blank, ids or words. Those with digits are left to later steps.
create or replace temp table samples as
with tidied as (
    select *, tidy(value) as text from samples
)

select * replace (case
    when form is not null then form
    when expected = 'end' and is_no_end_word(text) then 'blank'
    when expected = 'end' and upper(text) in ('#N/A', '#NV') then 'not_found'
    when is_blank(text) then 'blank'
    when is_error(text) and expected <> 'text' then if(expected in ('id', 'time', 'end'), 'error', 'gap')
    when expected = 'id' then case
        when is_rounded_id(text) then 'rounded'
        when text in ('NA', 'None') then 'gap'
        else if(regexp_full_match(text, '[\d.]+'), 'integer', 'text')
    end
    when expected = 'text' then 'text'
    when is_gap(text) then 'gap'
    when expected in ('time', 'end', 'maybe_time') and text = '00000000' then 'zero'
    when expected = 'time' and text = '0' then 'zero'
    when lower(text) in ('true', 'false') then 'flag'
    when not regexp_matches(text, '\d') then 'text'
end as form), value is null or value is not distinct from read_id(text) as is_tidy
from tidied
