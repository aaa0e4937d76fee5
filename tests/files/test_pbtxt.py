"""The protobuf text parser and its edits, with protobuf's own parser as the judge."""

import random

import pytest
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc.model_config_pb2 import ModelConfig

from servepin import ServepinError, pbtxt

CONFIG = """\
# Tuned by hand.
name: "em" 'bed\\x64ing\\303\\251'  # two strings are one
max_batch_size: 0x10;
input [ { name: "ids", dims: [ -1, 010 ] } ]
instance_group [
  {
    count: 2  # one a socket
    kind: KIND_CPU
  },
  < count: 1 >
]
parameters: { key: "a#b" value { string_value: "}" } }
"""


def by_protobuf(text):
    return text_format.Parse(text, ModelConfig())


def facts(message):
    groups = [group.number("count") for group in message.messages("instance_group")]
    dims = [pbtxt.integer(d) for each in message.messages("input") for d in each.texts("dims")]
    return message.text("name"), message.number("max_batch_size"), groups, dims


def facts_by_protobuf(text):
    config = by_protobuf(text)
    dims = [dim for each in config.input for dim in each.dims]
    return config.name, config.max_batch_size, [g.count for g in config.instance_group], dims


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_it_reads_as_protobuf_does(newline):
    text = CONFIG.replace("\n", newline)
    message = pbtxt.parse(text)
    assert facts(message) == facts_by_protobuf(text) == ("embeddingé", 16, [2, 1], [-1, 8])
    (count,) = message.messages("instance_group")[0].named("count")
    assert (count.line, text[slice(*count.field_span)], count.quoted) == (7, "count: 2", False)


def test_the_type_of_an_any_is_a_fields_name():
    graph = pbtxt.parse('node { options { [type.googleapis.com/a.B]: { path: "./" } } }')
    assert [each.text("path") for each in graph.walk()] == ["", "", "", "./"]
    assert list(graph.message("node").message("options").fields) == ["[type.googleapis.com/a.B]"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("size: 9000GB", "expected a value"),
        ("size = 9000", "expected ':'"),
        ("size 9000", "expected ':'"),
        ("size: 1 // was 2", "a comment starts with #"),
        ("name: \u201cm\u201d", "typographic quote"),
        ('name: "m', "not closed"),
        ('path: "C:\\models"', "valid escapes"),
        ("dims: [1, 2,]", "expected a value"),
        ("group { count: 1", "the end of the file"),
        ("<html>", "a field's name"),
        ("a {" * 100, "levels of nesting"),
    ],
)
def test_a_fault_is_named_with_its_line(line, cause):
    with pytest.raises(ServepinError, match=f"^line 2: .*{cause}"):
        pbtxt.parse(f"# first\n{line}")


@pytest.mark.timeout(60)  # in quadratic time, each of these would take many minutes
@pytest.mark.parametrize(
    "text",
    ['"' + '\\"' * 500_000, "a: " + "1" * 1_000_000 + "x", "a: [" + "1,\n" * 30_000],
    ids=["quotes", "digits", "lines"],
)
def test_a_large_broken_file_is_refused(text):
    with pytest.raises(ServepinError):
        pbtxt.parse(text)


@pytest.mark.filterwarnings("ignore:invalid.*escape")
def test_damaged_text_that_protobuf_takes_reads_the_same():
    rng, agreed = random.Random(0), 0
    for _ in range(1500):
        characters = list(CONFIG)
        for _ in range(rng.randint(1, 2)):
            characters[rng.randrange(len(CONFIG))] = rng.choice(["", *" \n#\"'{}[]<>:,;-0179x\\"])
        text = "".join(characters)
        try:
            ours = facts(pbtxt.parse(text))
        except ServepinError:
            ours = None
        try:
            theirs = facts_by_protobuf(text)
        except text_format.ParseError:
            continue
        # Python's protobuf lets an unknown escape pass. The C++ parser of the servers does not.
        if ours is not None or "\\" not in text.replace("\\x64ing\\303\\251", ""):
            assert ours == theirs, text
            agreed += 1
    assert agreed > 200


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"a1-.\"'\\{}<>[]:,;#/\n \udcff\ud800é", "a:", "\\U0011"])))
def test_any_text_parses_or_gives_our_own_error(pieces):
    try:
        message = pbtxt.parse("".join(pieces))
    except ServepinError as error:
        cause = error.cause
    else:
        cause = "line"
        assert message.end == len("".join(pieces))
    assert cause.startswith("line")


@given(st.binary())
def test_any_string_survives_quoting(data):
    text = data.decode("utf-8", "surrogateescape")
    assert pbtxt.parse(f"a: {pbtxt.quote(text)}").text("a") == text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_edits_keep_comments_and_layout(newline):
    text = CONFIG.replace("\n", newline)
    config, edits = pbtxt.parse(text), pbtxt.Edits(text)
    first, second = config.messages("instance_group")
    edits.set(first, "count", "4")
    edits.remove(first.named("kind")[0])
    edits.set(first, "host_policy", pbtxt.quote("p"))
    edits.set(second, "passive", "true")
    edits.add(config, 'backend: "python"')
    expected = CONFIG.replace("count: 2", "count: 4").replace("kind: KIND_CPU", 'host_policy: "p"')
    expected = expected.replace("1 >", "1 passive: true >") + 'backend: "python"\n'
    assert edits.result() == expected.replace("\n", newline)


@pytest.mark.parametrize("text", ["", "# no line end", 'name: "m"', "input {}", "input [{\n}]\n"])
def test_fields_can_be_added_to_any_message(text):
    config, edits = pbtxt.parse(text), pbtxt.Edits(text)
    for message in config.messages("input"):
        edits.set(message, "dims", "3")
        edits.set(message, "name", '"x"')
    edits.set(config, "max_batch_size", "2")
    edits.set(config, "backend", '"b"')
    result = by_protobuf(edits.result())
    assert (result.max_batch_size, result.backend) == (2, "b")
    assert [(each.name, each.dims) for each in result.input] == [("x", [3])] * ("input" in text)


@given(st.lists(st.booleans(), min_size=1, max_size=5), st.sampled_from([",", " ,\n", "\n, "]))
def test_any_items_can_be_removed_from_a_list(keep, comma):
    items = comma.join(f"{{ count: {number} }}" for number in range(len(keep)))
    text = f"instance_group [\n{items}\n]"
    edits = pbtxt.Edits(text)
    for entry, kept in zip(pbtxt.parse(text).entries, keep):
        edits.set(entry.value, "passive", "true")
        if not kept:
            edits.remove(entry)
    counts = [group.count for group in by_protobuf(edits.result()).instance_group]
    assert counts == [number for number, kept in enumerate(keep) if kept]
