import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from engines.vllm import model_list
from engines.vllm.models import Model

LINE = "Qwen;/models/Qwen 3;2;1,8;128,1024;256;bfloat16;4096;0.90"
MODEL = Model("Qwen", "/models/Qwen 3", 2, (1, 8), (128, 1024), (256,), "bfloat16", 4096, "0.90")


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"\ufeff# 模型\r\n\r\n   # indented; with; many; of; these\r\n{LINE}\r\n  \r\n",
        f"{LINE};",
        f"{LINE};;\r;;;;;;;;\r",
        f"  {LINE.replace(';', ' ; ').replace(',', ' , ')}\t",
        f"{LINE}  # the big one",
        f"{model_list.COLUMNS.upper()}\n{LINE}",
        LINE.replace("bfloat16", "BF16").replace("4096", "4K").replace("0.90", "0,90"),
        LINE.replace(";", "\N{FULLWIDTH SEMICOLON}").replace(",", "\N{FULLWIDTH COMMA}"),
        LINE.replace(";", "\t"),
        "sep=;\nname;path;tp;note;batch;Output len;input-len;dtype;max_model_len;"
        "gpu_memory_utilization\n" + LINE.replace("1,8;128,1024;256", "new;1,8;256;128,1024"),
        ";".join(f'"{field}"' for field in LINE.split(";")),
        ",".join(f'"{field}"' for field in LINE.split(";")),
    ],
)
def test_a_list_as_people_type_it(text):
    assert [*model_list.parse(text, "list").values()] == [MODEL]
    assert model_list.is_one(text, ".cfg")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (";2;", ";two;", "tp must be a whole number"),
        (";2;", ";0;", "tp must be a whole number"),
        ("1,8", "", "batches must list"),
        ("1024", "1,024", "prompts has '024'"),
        (";256;", ";-5;", "completions must be a whole number"),
        ("bfloat16", "int4", "dtype must be one of"),
        ("4096", "long", "max_model_len must be"),
        ("0.90", "90", "gpu_memory_utilization must be above 0"),
        (";0.90", "", "the line ends before gpu_memory_utilization"),
        ("0.90", "0.9;x", "the line goes on after"),
        ("/models/Qwen 3", "--help", "path must be a folder"),
        *(("Qwen;", f"{name};", "name names a folder") for name in ("..", "../x", "/tmp", "a\\b")),
        (LINE, "a;b;c;d;e;f;auto;auto;high", "tp must be"),
    ],
)
def test_a_bad_line_is_named_by_number_and_field(old, new, message):
    with pytest.raises(UserError, match=f"^list:3: {message}"):
        model_list.parse(f"# first\n{LINE}\n{LINE.replace(old, new, 1)}\n", "list")


@pytest.mark.parametrize(
    "script",
    [
        "module purge; module load x; bash a.sh",
        "for n in 1 2; do a; 3; done",
        f"#!/bin/sh\n#{LINE}",
    ],
)
def test_a_script_is_not_taken_for_a_list(script):
    assert not model_list.is_one(script)


def test_too_many_models_are_refused():
    with pytest.raises(UserError, match="list:201: a list may have at most 200"):
        model_list.parse(f"{LINE}\n" * 10_000, "list")


@given(st.text(max_size=12), st.text(max_size=12))
def test_what_is_exported_reads_back_the_same_or_is_refused(name, path):
    model = Model(name, path, 1, (1,), (2,), (3,), "auto", None, "0.9")
    try:
        text = model_list.dumps([model])
    except UserError:
        return
    assert [*model_list.parse(text, "list").values()] == [model]


@pytest.mark.parametrize("start", ["", "# ", "#", "## Format: "])
@pytest.mark.parametrize(
    "heading",
    [
        "name;path;tp;prompts;completions;batches;dtype;max_model_len;gpu_memory_utilization",
        "name;path;tp;prompts;completions;batches;dtype;max_model_len;gpu_mem",
        "Model;Where;TP size;Input lens;Output lens;Load;Precision;Context;Share (0-1)",
        "name;path;tp;prompts;completions;batches",
    ],
)
def test_a_heading_sets_the_order(start, heading):
    line = LINE.replace("1,8;128,1024;256", "128,1024;256;1,8")
    assert [*model_list.parse(f"{start}{heading}\n{line}", "list").values()] == [MODEL]


@pytest.mark.parametrize(
    "first",
    ["名称;路径;tp;批;输入;输出;类型;长度;显存", "# name;path;batches;prompts", f"#{LINE}"],
)
def test_other_first_lines_leave_the_order(first):
    assert [*model_list.parse(f"{first}\n{LINE}", "list").values()] == [MODEL]


def test_a_heading_that_leaves_the_order_in_doubt_is_refused():
    with pytest.raises(UserError, match=r"list:1: .* column is batches and which completions"):
        model_list.parse(f"name;path;tp;prompts;a;b;dtype;max_len;mem\n{LINE}", "list")


@pytest.mark.parametrize("counts", ["2,500", "16,384", "8,192", "128,2,500", "12,500"])
def test_what_may_be_thousands_is_refused_unless_spaced(counts):
    with pytest.raises(UserError, match=r"prompts has .* for one number, or .* for two"):
        model_list.parse(LINE.replace("128,1024", counts), "list")
    found = model_list.parse(LINE.replace("128,1024", counts.replace(",", ", ")), "list")
    assert found[1].prompts == tuple(map(int, counts.split(",")))
    assert model_list.parse(model_list.dumps(found.values()), "list")[2] == found[1]


@pytest.mark.parametrize("counts", ["1,128", "64,512", "1,10,100", "1,100,1000", "100,200"])
def test_ordinary_lists_are_not_thousands(counts):
    found = model_list.parse(LINE.replace("128,1024", counts), "list")
    assert found[1].prompts == tuple(map(int, counts.split(",")))
