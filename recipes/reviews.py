"""Made-up review sentences, from glowing through mixed and neutral to scathing. No labels."""

import random

SUBJECTS = """the film|this novel|the sequel|her first album|the hotel|our waiter|the new phone
|the plot|the second act|the soundtrack|this laptop|the documentary|the lead actor|the dessert
|the museum tour|the final episode|customer service|the translation|this board game|the dialogue"""

PRAISE = """is a quiet delight|never loses its grip|was worth every penny|made me laugh out loud
|is beautifully put together|turned out better than I had hoped|has real warmth|works perfectly
|stays with you for days|is clever without showing off|deserves a far wider audience|was pleasant
|gets nearly everything right|is sharp, funny and humane|felt fresh from start to finish"""

BLAME = """is a tedious mess|fell apart within an hour|was a waste of money|left me cold
|tries far too hard|has nothing new to say|was rude and slow|is clumsy and overlong|never works
|insults the audience|could have used another draft|is forgettable|gave me a headache
|promises much and delivers little|was not as good as people claim"""

FACTS = """came out last spring|takes about two hours|is set in a small northern town
|was recommended by a colleague|costs the same as last year|is much like the one before it"""

ASIDES = """to be honest|for what it is|on a second visit|despite the reviews|all things considered
|if you ask my family|after a slow start|even on a rainy Tuesday|by any standard|in the end"""

FORMS = [
    "{subject} {opinion}.",
    "{subject} {opinion}!",
    "{aside}, {subject} {opinion}.",
    "{subject} {opinion}, and {other} {same}.",
    "{subject} {opinion}, but {other} {opposite}.",
    "although {subject} {opinion}, {aside} {other} {opposite}.",
    "{subject} {fact} and {opinion}.",
    "I was told that {subject} {opposite}; {aside}, it {opinion}.",
    "{subject} {fact}. {aside}, it {opinion}, and {other} {same}, though some say it {opposite}.",
    "{subject} {fact}.",
]


def sentences(count: int = 700) -> list[str]:
    draw, found = random.Random(0), {}

    def one_of(phrases: str) -> str:
        return draw.choice(phrases.split("|")).strip()

    while len(found) < count:
        mood, opposite = draw.sample([PRAISE, BLAME], 2)
        text = draw.choice(FORMS).format(
            subject=one_of(SUBJECTS),
            other=one_of(SUBJECTS),
            opinion=one_of(mood),
            same=one_of(mood),
            opposite=one_of(opposite),
            fact=one_of(FACTS),
            aside=one_of(ASIDES),
        )
        found[text[0].upper() + text[1:]] = None
    return list(found)
