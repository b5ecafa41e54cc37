import pytest

from shardctl.durations.errors import ShardctlError
from shardctl.durations.store.contents import FAILED, SKIPPED


@pytest.mark.parametrize(
    "text",
    [
        'name,duration\nt::a,1234.5\n"t::b[1,2]",0.25\n',
        't::a,"1,234.5"\n"t::b[1,2]",250ms',
        "1234.5\tt::a\r\n.25\tt::b[1,2]\r\n",
        "sep=;\nTest;Time (s)\nt::a;1.234,5\nt::b[1,2];0,25\n",
        "Prüfung;Dauer\nt::a;1 234,5\nt::b[1,2];0,25\n",
        'CI,,\n,,\n,Test name,Duration (ms)\n,t::a,1234500\n,,\n,"t::b[1,2]",250\n,Total,1234750',
        "id\tname\tmin time\tseconds\n1\tt::a\t1\t0:20:34.5\n2\tt::b[1,2]\t0\t2.5E-01\n",
        "| test | time |\n|---|--:|\n| t::a | 1234.5s |\n| t::b[1,2] | 0.25 s |\n",
        "name\tduration\nt::a\t1234.5\nname\tduration\nt::b[1,2]\t0.25\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, warned, text):
    assert read(text.encode("cp1252")).seconds == {"t::a": 1234.5, "t::b[1,2]": 0.25}
    assert warned == []


def test_other_numbers_settle_what_a_comma_means(read):
    assert read("a;1,234\nb;0,5").seconds["a"] == 1.234
    assert read("a;1,234\nb;0.5").seconds["a"] == 1234


def test_class_and_status_columns_are_used(read):
    reading = read("classname,name,time,status\nA,t,1,failed\nB,t,0,Skipped\n")
    assert reading.outcomes == {"A::t": FAILED, "B::t": SKIPPED}


def test_negative_and_missing_times_are_left_out_with_a_warning(read, warned):
    reading = read("name,time\na,-1\nb,\nc,N/A\nd,2\ne,1.8e9")
    assert (reading.seconds, reading.left_out) == ({"d": 2}, 4)
    assert 'left out 1 entry with a negative time: "a"' in warned[0]
    assert 'left out 2 entries with no time: "b", "c"' in warned[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,time\na,1\nb,fast\n", 'line 3: "b" has the duration "fast"'),
        ("name;time\na;1,234\n", "line 2: .* ambiguous"),
        ("name,time\na,1,5\n", "line 2: has more cells"),
        ('name,time\na,1\n"b,2\nc,3\n', "line 3: a quoted cell never ends"),
        ("name,time (s),time (ms)\na,1,2\n", "ambiguous: both"),
        ("a,1,2\nb,3,4\n", "several columns of numbers"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(ShardctlError, match=cause):
        read(text)
