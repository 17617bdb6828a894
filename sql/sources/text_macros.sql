-- Reading text: trimming, blank markers and ids.

create or replace temp macro tidy(value) as case
    when regexp_full_match(value, '[!-<>-~]([ -~]*[!-~])?') then value
    else nfc_normalize(regexp_replace(
        regexp_replace(replace(replace(value, e'\r\n', e'\n'), chr(160), ' '), '^[\s\pZ\x{feff}\x{200b}]+|[\s\pZ\x{200b}]+$', '', 'g'),
        '^="(.*)"$', '\1'  -- how exports stop Excel from dropping leading zeros
    ))
end;

-- These mean "no value" in any column.
create or replace temp macro is_blank(tidied) as coalesce(lower(tidied) in (
    '', 'n/a', '#n/a', 'null', '(null)', '<null>', '\n', 'nan', 'nat', '<na>', '(blank)', '-', '--', '–', '—'
), true);

-- These do among numbers and times. Among words they are words: NA is Namibia.
create or replace temp macro is_gap(tidied) as regexp_full_match(
    lower(tidied),
    'n\.?a\.?|none|nil|\.|\?|-+|[$€£] *-|[+-]?inf(inity)?'
    || '|0+[-./]00?[-./]0+([ t]00:00.*)?'
);

-- What a spreadsheet shows for a formula that failed, such as #REF! or #DIV/0!.
create or replace temp macro is_error(tidied) as regexp_full_match(tidied, '#[\pL/0_¡¿]+[!?]|#{3,}|(?i)#nv|Err:\d+');

create or replace temp macro read_text(tidied) as case when not is_blank(tidied) then tidied end;

create or replace temp macro without_float_tail(tidied) as
    if(contains(tidied, '.0'), regexp_replace(tidied, '^(-?\d+)\.0+$', '\1'), tidied);

create or replace temp macro read_id(tidied) as case when not is_blank(tidied) then without_float_tail(tidied) end;

create or replace temp macro is_rounded_id(tidied) as regexp_full_match(tidied, '\d([.,]\d+[eE]\+?|[eE]\+)\d+');

create or replace temp macro is_no_end_word(tidied) as lower(tidied) in (
    {% for word in no_end_words %}{{ word | literal }}, {% endfor %}
    '0', 'active', 'still active', 'ongoing', 'open', 'open-ended', 'current', 'present', 'running', 'never',
    'no end', 'not cancelled', 'not canceled', 'indefinite', 'unlimited', 'tbd', 'aktiv', 'offen', 'unbefristet'
);

create or replace temp macro unless_no_end(tidied) as if(is_no_end_word(tidied), null, tidied);
