"""Objects that a function reads, and that change between its calls."""

from tests.campaign.grammar import Theme, Thing, listed

# Names are matched as words, and a thing comes after those that its setup mentions.
THINGS = {
    "Body": Thing("class Body:\n    def __init__(self, mass):\n        self.mass = mass"),
    "gain": Thing("gain = 2", ["gain"], ["gain = $small"]),
    "body": Thing(
        "body = Body(2.0)",
        listed("body.mass | getattr(body, 'drag', 1) | len(vars(body)) | hasattr(body, 'drag')"),
        listed("body.mass = $small | body.drag = $small | body = Body($small)"),
    ),
    "Model": Thing(
        "class Base:\n    rate = 2\n    def scale(self):\n        return self.rate\n"
        "class Model(Base):\n    pass",
        listed("Model.rate | Model().rate | Model().scale()"),
        listed("Base.rate = $small | Model.rate = $small | Model.scale = lambda self: $small"),
    ),
    "Material": Thing(
        "class Material(enum.Enum):\n    STEEL = {'k': 2}\n    WOOD = {'k': 3}\n"
        "Material.STEEL.cost = 1",
        listed("Material.STEEL.value['k'] | Material.STEEL.cost"),
        listed("Material.STEEL.value['k'] = $small | Material.STEEL.cost = $small"),
    ),
    "level": Thing(
        "Level = enum.IntEnum('Level', 'LOW HIGH')",
        listed("int(level) | (level is Level.LOW) | (level == 1) | isinstance(level, Level)"),
        passed=listed("Level.LOW | Level.HIGH | 1 | True"),
    ),
    "table": Thing(
        "table = {'a': 1, 'b': 2}",
        listed(
            "table['a'] | table.get('c', 3) | len(table) | ('c' in table) | [*table.values()][0]"
        ),
        listed("table['a'] = $small | table['c'] = $small | table['a'] = table.pop('a')"),
    ),
    "keyed": Thing(
        "key = Body(2)\nkeyed = {key: 1}",
        listed("sum(b.mass for b in keyed) | sum(b.mass * w for b, w in keyed.items())"),
        listed("key.mass = $small | keyed[Body($small)] = 1"),
    ),
    "members": Thing(
        "member = Body(2)\nmembers = {member}",
        listed("sum(b.mass for b in members) | len(members) | (member in members)"),
        listed("member.mass = $small | members.add(Body($small)) | members.discard(member)"),
    ),
    "chosen": Thing(
        "earth, moon = Body(1), Body(1)\nweights = {earth: 3, moon: 2}",
        listed("weights[chosen] | (chosen is earth) | (chosen in [moon]) | (chosen == earth)"),
        passed=["earth", "moon"],
    ),
    "alike": Thing(
        "",
        listed("alike.stop | alike.step | len(alike)"),
        passed=listed("range(0, 3, 2) | range(0, 4, 2) | range(0, 1, 2) | range(0, 1, 3)"),
    ),
    "layers": Thing(
        "layers = [1, [2, 3]]",
        listed("layers[0] | sum(layers[1]) | len(layers) | layers[1][-1]"),
        listed("layers[0] = $small | layers[1].append($small) | layers.append(0)"),
    ),
    "enclosed": Thing(
        "def enclosing(k):\n    def put(new):\n        nonlocal k\n        k = new\n"
        "    return lambda: k, put\nenclosed, put = enclosing(2)",
        ["enclosed()"],
        listed("put($small) | enclosed, put = enclosing($small)"),
    ),
    "amplify": Thing(
        "def amplify(k=2, *, by=1):\n    return k * by * getattr(amplify, 'extra', 1)",
        listed("amplify() | amplify(1) | len(amplify.__dict__)"),
        listed("""
            amplify.extra = $small | amplify.__defaults__ = ($small,)
            amplify.__kwdefaults__['by'] = $small | amplify.__code__ = (lambda k, *, by: 3).__code__
        """),
    ),
    "dispatched": Thing(
        "@functools.singledispatch\ndef dispatched(x):\n    return 1",
        ["dispatched(2)"],
        ["dispatched.register(int, lambda x: $small)"],
    ),
    "layer": Thing(
        "class Clamped:\n    top = 1\n    def __get__(self, instance, owner):\n"
        "        return instance.__dict__['k']\n    def __set__(self, instance, value):\n"
        "        instance.__dict__['k'] = min(value, self.top)\n"
        "class Layer:\n    k = Clamped()\n    def __init__(self, k):\n        self.k = k\n"
        "    @property\n    def twice(self):\n        return 2 * self.k\n"
        "    def __getattr__(self, name):\n        if name != 'top':\n"
        "            raise AttributeError(name)\n        return Clamped.top\nlayer = Layer(1)",
        listed("layer.k | layer.twice | layer.top | type(layer)(3).k"),
        listed("layer.k = $small | Clamped.top = $small | Layer.twice = $small"),
    ),
    "slotted": Thing(
        "class Slotted:\n    __slots__ = ('k',)\nslotted = Slotted()\nslotted.k = 2",
        ["slotted.k"],
        ["slotted.k = $small"],
    ),
    "record": Thing(
        "records = np.ones(2, [('k', 'f8')])\nrecord = records[0]",
        ["record['k']"],
        listed("record['k'] = $small | records['k'] = $small"),
    ),
    "captured": Thing(
        "captured = np.arange(3.0)",
        listed("captured[1] | captured.sum() | len(captured) | captured.ndim"),
        listed("captured[1] = $small | captured = np.ones(4, 'i') | captured.shape = (-1, 1)"),
    ),
    "settings": Thing(
        "settings = types.ModuleType('settings')\nsettings.k = 2",
        ["settings.k"],
        ["settings.k = $small"],
    ),
    # What `patch` and `enter` do lasts until the program's last call has ended.
    "cbrt": Thing(
        "",
        listed("np.cbrt(0.0) | math.cbrt(0.0)"),
        [f"patch({module}, 'cbrt', lambda x: x + $small)" for module in ("np", "math")],
    ),
    "tau": Thing("", ["int(math.tau)"], ["patch(math, 'tau', $small)"]),
    "decimal": Thing(
        "import decimal",
        ["int(decimal.Decimal(14) + 0)"],
        ["enter(decimal.localcontext(prec=1))"],
    ),
}

OBJECTS = Theme(
    [
        *["$v = $a $op $read", "$v = $a * $read + $b", "$u = $read", "$a[$key] = $read"],
        "$v = $a + 1 if $read > 1 else $a - 1",
        "$e = $a[: int($read)]",
        "for i in range(int($read)):\n    $step",
        "for i in range($range):\n    $a[i] += $read",
    ],
    {
        "small": ["0", "1", "3", "3", "-1", "0.5", "4", "2.0", "True"],
        "read": [f"$read_{name}" for name, thing in THINGS.items() if thing.reads],
        **{f"read_{name}": thing.reads for name, thing in THINGS.items()},
    },
    THINGS,
    raising=0.1,
)
