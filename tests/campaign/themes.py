"""What a program may have besides array statements."""

from tests.campaign import grammar
from tests.campaign.containers import CONTAINERS
from tests.campaign.effects import EFFECTS
from tests.campaign.errors import ERRORS
from tests.campaign.objects import OBJECTS
from tests.campaign.scalars import JOINS, NUMBERS

ARRAYS = grammar.Theme(grammar.STATEMENTS, grammar.WORDS, raising=0.05)
THEMES = {
    "arrays": ARRAYS,
    "numbers": NUMBERS,
    "joins": JOINS,
    "errors": ERRORS,
    "objects": OBJECTS,
    "containers": CONTAINERS,
    "effects": EFFECTS,
}
# A seed picks one of these. "accuracy" is a formula of conditioning.py on ill-conditioned data,
# and "nests" are those of nests.py.
USUAL = (*["arrays"] * 3, "numbers", "numbers", "joins", "errors", "objects", "accuracy", "nests")
USUAL += ("containers",)

WORDS = {name: words for theme in THEMES.values() for name, words in theme.words.items()}
THINGS = {name: thing for theme in THEMES.values() for name, thing in theme.things.items()}
