-- Reading numbers. `read_number('(1.234,50 €)', ',')` is -1234.5, and what does not fit is NULL.

create or replace temp macro without_currency(tidied) as regexp_replace(
    regexp_replace(translate(tidied, '−–’', '--'''), '\pZ', ' ', 'g'),
    ' *((US|CA|AU|NZ|HK|[ACRS])?\p{Sc}|\b(USD|EUR|GBP|CHF|CAD|AUD|JPY|INR|BRL|SEK|NOK|DKK|PLN|CZK)\b|\bkr\b\.?|zł|Kč) *',
    ''
);

create or replace temp macro with_leading_sign(bare) as
    regexp_replace(regexp_replace(bare, '^\( *(.*?) *\)$|^(.*?) *-$|^- +(.*)$', '-\1\2\3'), ' *%$', 'e-2');

create or replace temp macro point_number(signed) as case
    when regexp_full_match(
        signed,
        '[+-]?((\d+|[1-9]\d{0,2}((,\d{3})+|( \d{3})+|(''\d{3})+)|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)'
        || '([eE][+-]?\d{1,3})?'
    ) then nullif(nullif(try_cast(translate(signed, ', ''', '') as double), 'inf'), '-inf')
end;

create or replace temp macro thousands_mark(mark) as if(mark = ',', '.', ',');

create or replace temp macro read_number(tidied, mark) as case
    -- The commonest spellings, which are many times as quick to read this way.
    when regexp_full_match(
        tidied, '-?\$?(\d{1,30}|[1-9]\d{0,2}(\' || thousands_mark(mark) || '\d{3}){1,9})(\' || mark || '\d+)?( €)?'
    ) then replace(replace(replace(replace(tidied, '$', ''), ' €', ''), thousands_mark(mark), ''), mark, '.')::double
    when tidied is not null then list_transform(
        [translate(with_leading_sign(without_currency(tidied)), mark || thousands_mark(mark), '.,')],
        lambda signed: point_number(signed)
    )[1]
end;
