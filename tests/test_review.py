from workspace import Workspace


def start(path):
    ws = Workspace(path)
    ws.csv(raw="id,n\n1,2\n")
    ws.sql(a="SELECT id, n FROM raw", b="SELECT n + 1 AS m FROM a", c="FROM b")
    ws.commit()
    return ws


def test_a_dropped_column_is_blamed_on_a_detached_head_with_no_store(tmp_path):
    ws = start(tmp_path)
    ws.git("checkout", "--detach")
    ws.sql(a="SELECT id FROM raw")
    ws.commit()
    a, b, c = ws.json("plan", "--base", "main", status=2)["datasets"]
    assert [each["status"] for each in (a, b, c)] == ["ok", "broken", "not checked"]
    assert "a.n was dropped" in b["detail"]
    assert "```mermaid" in ws.cli("plan", "--base", "main", "--format", "markdown", status=2).stdout
    assert not list(tmp_path.glob(".headwater/catalog*"))


def test_a_rename_breaks_readers_of_the_old_name(tmp_path):
    ws = start(tmp_path)
    ws.git("mv", "transforms/b.sql", "transforms/d.sql")
    found = {each.name: (each.change, each.status) for each in ws.project.review("main").datasets}
    assert found == {"b": ("removed", "ok"), "d": ("renamed", "ok"), "c": ("downstream", "broken")}


def test_a_retyped_source_column_is_blamed(tmp_path):
    ws = start(tmp_path)
    ws.build()
    ws.csv(raw="id,n\n1,two\n")
    review = ws.project.review("main")
    assert "a.n was retyped" in review.datasets[2].detail
    assert review.steps_without_time == 0
