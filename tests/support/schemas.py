"""Generated schemas and patterns: a mix of the valid, the unusual and the wrong."""

NAMES = ["a", "b", "filter[id]", "filter_id", "$top", "a/b c", "名前", "", "type", "constructor"]
_JUNK = [None, True, False, 0, -1, 1.5, "", "x", [], [1], ["a", "a"], [{}], {}, {"a": 1}, [None]]
_TYPES = ["object", "array", "string", "number", "integer", "boolean", "null", ["array", "null"]]
_PIECES_IN_TEXT = r"""
    a z 0 9 é 😀 - , : < > = ! . ^ $ | * + ? ( ) ) ) [ [ ] ] ] [^ { } {2} {2,} {1,2} {2,1} {,2} / \
    (?: (?= (?! (?<= (?<! (?<n> (?<m> (?P<n> (?P=n) (?i) (?i: (?> (?# [:alpha:] a-z z-a \\ \/ \. \]
    \d \w \s \b \B \A \Z \z \- \: \_ \" \0 \00 \1 \2 \k<n> \k \n \cA \c1 \x41 \x4 \u0041 \u41 \h
    \u{1F600} \u{110000} \ud83d \ude00 \p{L} \P{Lu} \pL \p{Alpha} \p{Greek} \p{Script=Han}
"""
_PIECES = _PIECES_IN_TEXT.split()
_REFERENCES = [
    *("#", "#/", "", "#n", "#m", "#/nowhere", "#/properties", "#/required", "#/anyOf/0"),
    *("#/$defs/a", "#/$defs/a", "#/$defs/b", "#/$defs/a~1b%20c", "#/$defs/a~1b c", "#/$defs/名前"),
    *("#/$defs/", "#/$defs/%zz", "#/properties/a", "#/properties/filter[id]", "#/anyOf/-1"),
    *("#/x-more", "#/x-more/properties/a", "#/not", "urn:a", "urn:a#/$defs/a", "b.json"),
    *("https://example.invalid/s", "http://json-schema.org/draft-07/schema#"),
]
_DIALECTS = [
    *(f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7)),
    "https://json-schema.org/draft/2020-12/schema",
]
_VALUES = {
    "type": [*_TYPES * 4, "unknown", "int", "STRING"],
    "required": [["a"], ["b", "filter[id]"], ["$top", "名前"], []],
    "dependentRequired": [{"$top": ["filter[id]"]}],
    "enum": [["a", "b"], [1, None], []],
    "const": ["a", "b", {"id": 1}],
    "$ref": _REFERENCES,
    "$id": ["urn:a", "b.json", "#n", "#", "https://example.invalid/s", "%", _DIALECTS[1]],
    "id": ["urn:a"],
    "$anchor": ["n", "m", "1 x"],
    "$dynamicAnchor": ["n"],
    "$dynamicRef": ["#n", "b.json"],
    "$schema": _DIALECTS,
    "$async": [True],
    "nullable": [True, False],
    "format": ["date", "email", "novel"],
    "formatMinimum": ["2020-01-01"],
    "description": ["Text."],
    "examples": [[{"$id": "urn:a"}], {"$anchor": "1 x"}],
    "uniqueItems": [True],
    "exclusiveMinimum": [1, True],
    **{each: [1, 2] for each in ("minimum", "multipleOf", "minLength", "maxItems", "maxContains")},
}
_ONE = [
    *("items", "items", "additionalItems", "contains", "not", "if", "then", "else", "x-more"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
]
_LISTS = ["anyOf", "anyOf", "oneOf", "allOf", "items", "prefixItems"]
_MAPS = ["properties"] * 4 + ["$defs"] * 2 + ["definitions", "dependencies", "dependentSchemas"]


def pattern(random):
    return "".join(random.choices(_PIECES, k=random.randint(1, 6)))


def schema(random, depth=3):
    def child():
        return random.random() < 0.5 if random.random() < 0.07 else schema(random, depth - 1)

    made = {}
    for _ in range(random.randint(0, 2)):
        keyword = random.choice([*_VALUES, *["type", "$ref", "required"] * 3])
        made[keyword] = random.choice(_VALUES[keyword])
    if random.random() < 0.1:
        made["pattern"] = pattern(random)
    if depth and random.random() < 0.05:
        made["patternProperties"] = {pattern(random): child()}
    for _ in range(random.randint(0, depth)):
        match random.randrange(4):
            case 0:
                made[random.choice(_ONE)] = child()
            case 1:
                made[random.choice(_LISTS)] = [child() for _ in range(random.randint(1, 2))]
            case _:
                names = random.choices([*NAMES, "a", "a", "b"], k=random.randint(1, 3))
                made[random.choice(_MAPS)] = {name: child() for name in names}
    if made and random.random() < 0.08:
        made[random.choice(list(made))] = random.choice(_JUNK)
    return made


def object_schema(random):
    return schema(random) | {"type": "object"}
