import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import pytest
from workspace import eventually

from headwater import Busy, Refusal, Schedules, clock
from headwater.api.schedules import ScheduleAnswer
from headwater.automation.schedules import Daemon

HOUR, DAY = 3600, 86400
START = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
DAILY = '[schedules.daily]  # for the morning\nbuild = ["total"]\n'


@pytest.fixture
def now(monkeypatch):
    moment = [START]
    monkeypatch.setattr(clock, "now", lambda: moment[0])
    return moment


@pytest.fixture
def schedules(ws):
    ws.csv(orders="amount\n1\n2\n")
    ws.sql(total="SELECT sum(amount) AS total FROM orders")
    ws.settings(DAILY)
    return Schedules(ws.project)


def statuses(firings):
    return [each.status for each in firings]


@pytest.mark.slow
def test_a_year_in_five_zones_with_two_daemons_and_restarts(ws, now):
    zones = {
        "UTC": (6, 0),
        "America/New_York": (1, 30),  # repeated in autumn
        "Europe/Berlin": (2, 30),  # skipped and repeated
        "Australia/Lord_Howe": (2, 15),  # a change of half an hour
        "America/Santiago": (0, 0),  # a day with no midnight
    }
    expected, text = set(), ""
    for number, (zone, (hour, minute)) in enumerate(zones.items()):
        text += f'[schedules.s{number}]\ncron = "{minute} {hour} * * *"\ntimezone = "{zone}"\nbuild = []\n'
        tz, firsts = ZoneInfo(zone), {}
        # Watch the wall clock: each day is due when it first shows that time or a later one.
        for moment in range(int(START) - DAY, int(START) + 365 * DAY + 1, 900):
            wall = datetime.fromtimestamp(moment, tz)
            if (wall.hour, wall.minute) >= (hour, minute):
                firsts.setdefault(wall.date(), moment)
        expected |= {(f"s{number}", moment) for moment in firsts.values() if moment > START}
    ws.settings(text)
    ran = []

    def daemon():
        project = ws.project
        return Schedules(project, lambda running: ran.append((running.name, running.record.due)))

    pair = [daemon(), daemon()]
    with ThreadPoolExecutor(2) as pool:
        for step in range(366):
            now[0] = START + step * DAY
            if step % 7 == 0:
                pair[step % 2] = daemon()
            list(pool.map(Schedules.tick, pair))
    assert len(expected) == 5 * 365
    assert sorted(ran) == sorted(expected)
    assert statuses(pair[0].history(limit=9999)) == ["SUCCESS"] * 5 * 31  # older ones are pruned


@pytest.mark.parametrize(
    ("cron", "start", "times"),
    [
        ("30 2 * * *", "2025-03-30T00:00", ["03-30T03:00+02", "03-31T02:30+02"]),
        ("0 */2 * * *", "2025-03-30T01:00", ["03-30T03:00+02", "03-30T04:00+02"]),
        ("30 2 * * *", "2025-10-26T00:00", ["10-26T02:30+02", "10-27T02:30+01"]),
        ("30 2 * * *", "2025-10-26T02:10+01:00", ["10-27T02:30+01", "10-28T02:30+01"]),
        ("@hourly", "2025-10-26T01:30", ["10-26T02:00+02", "10-26T02:00+01"]),
        ("manual", None, []),
    ],
)
def test_times(schedules, cron, start, times):
    found = schedules.next(cron, "Europe/Berlin", 2, start=start)
    assert [f"{each:%m-%dT%H:%M%z}"[:-2] for each in found] == times


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('cron = "*/7 * * * *"', "4m00s apart"),
        ('cron = "1,58 0,23 * * *"', "3m00s apart"),
        ('cron = "0 6 * * * *"', "six fields"),
        ('cron = "61 * * * *"', "bad minute"),
        ('timezone = "Mars/Base"', "Mars/Base"),
        ('on_failure = "team"', "unknown notification"),
    ],
)
def test_a_bad_setting_has_its_line(ws, line, message):
    ws.settings(DAILY + line)
    with pytest.raises(Refusal, match=f"headwater.toml:3: .*{message}"):
        ws.plan()


def test_one_catch_up_and_a_clock_set_back(ws, schedules, now):
    now[0] += 7 * HOUR
    assert not schedules.tick()
    now[0] += 10 * DAY
    (fired,) = schedules.tick()
    assert (fired.due, fired.status) == (START + 10 * DAY + 6 * HOUR, "SUCCESS")
    assert ws.project.builds.batch(fired.group_id).builds[0].started_by == "schedule daily"
    assert ws.build() == set()
    for jump in (-2 * DAY, DAY, DAY):
        now[0] += jump
        assert not schedules.tick()


def test_a_clock_that_was_far_ahead_does_not_silence_a_schedule(schedules, now):
    now[0] = START + 7 * HOUR
    assert not schedules.tick()
    now[0] += 400 * DAY
    assert len(schedules.tick()) == 1
    now[0] = START + 7 * HOUR
    assert not schedules.tick()
    now[0] += DAY
    assert [each.due for each in schedules.tick()] == [START + DAY + 6 * HOUR]
    assert not schedules.tick()


def test_an_overlap_waits_and_does_not_pile_up(ws, schedules, now):
    gate = threading.Event()
    slow = Schedules(ws.project, lambda running: gate.wait(60))
    slow.run("daily", background=True)
    now[0] += 3 * DAY
    assert not schedules.tick()
    with pytest.raises(Busy):
        schedules.run("daily", background=True)
    gate.set()
    assert len(eventually(schedules.tick)) == 1
    assert not schedules.tick()


def test_pausing(schedules, now):
    schedules.pause("daily")
    now[0] += DAY
    with pytest.raises(Refusal, match="paused"):
        schedules.run("daily")
    assert not schedules.tick()
    schedules.resume("daily")
    assert not schedules.tick()
    assert schedules.get("daily").next == datetime.fromtimestamp(now[0], UTC) + timedelta(hours=6)


def test_the_last_good_settings_go_on(ws, schedules, now):
    schedules.tick()
    ws.settings("[schedules.daily")
    now[0] += DAY
    restarted = Schedules(ws.project)
    assert restarted.problems()[0].file == "headwater.toml"
    assert statuses(restarted.tick()) == ["SUCCESS"]


def test_the_trunk_is_built_whatever_is_checked_out(ws, schedules):
    ws.commit()
    ws.git("checkout", "-qb", "other")
    ws.sql(total="SELECT 0 AS total")
    ws.settings("broken")
    assert schedules.run("daily").status == "SUCCESS"
    assert not schedules.problems()
    ws.settings("")
    assert ws.rows("total", branch="main") == [(3,)]


def test_a_killed_firing_is_closed_and_a_busy_dataset_queues(ws, schedules):
    ws.remove("transforms/total.sql")
    slow = "import os, time\n@transform(Output('total'), o=Input('orders'))\ndef total(o):\n"
    ws.python(total=slow + "    time.sleep(60 * ('SLOW' in os.environ))\n    return o.duckdb()\n")
    ws.settings(DAILY + '[schedules.second]\nbuild = "total"\n')
    assert schedules.get("second").warnings == ["`daily` and `second` both write `total`"]
    process = ws.spawn("schedule", "run", "daily", env={"SLOW": "1"})
    eventually(lambda: [each for each in schedules.history() if each.group_id])
    assert schedules.run("second", background=True).status == "RUNNING"
    process.kill()
    process.wait()
    eventually(lambda: statuses(schedules.history()) == ["SUCCESS", "FAILED"])
    assert "died" in schedules.history("daily")[0].error


def test_a_refused_build_fails_and_remap_mends_it(ws, schedules):
    schedules.run("daily")
    (ws.root / "transforms/total.sql").rename(ws.root / "transforms/income.sql")
    ws.sql(totals="SELECT 1 AS one")
    assert "orphan" in schedules.run("daily").error
    assert "nothing" in ws.cli("schedule", "remap", "daily", input="n\n").stdout
    assert ws.cli("schedule", "remap", "daily", "--yes").stdout == "total -> income\n"
    assert (ws.root / "headwater.toml").read_text() == DAILY.replace("total", "income")
    schedules.run("daily")
    assert statuses(schedules.history("daily")) == ["SUCCESS", "FAILED", "SUCCESS"]


def test_propagate_and_flow_and_saving(ws, schedules):
    ws.sql(twice="SELECT total * 2 AS twice FROM total")
    ws.write("flows/f.toml", '[steps.one]\nbuild = ["twice"]\n')
    schedules.save("daily", {"propagate": "total", "cron": "manual"})
    assert schedules.run("daily").status == "SUCCESS"
    assert ws.rows("twice") == [(6,)]
    saved = schedules.save("f", {"flow": "f", "branch": None})
    assert ScheduleAnswer.of(saved).plain()["words"] == "At 06:00 every day"
    assert schedules.run("f").status == "SUCCESS"
    with pytest.raises(Refusal, match="exactly one"):
        schedules.save("f", {})
    schedules.delete("f")
    assert [each["name"] for each in ws.json("schedule", "list")] == ["daily"]
    assert "# for the morning" in (ws.root / "headwater.toml").read_text()


def test_maintenance_frees_old_versions_and_nothing_goes_stale(ws):
    ws.settings("""
        retention = 0
        connections.db = { url = "sqlite:///log.db" }
        syncs.log = { connection = "db", table = "log", cursor = "n" }
        schedules.tidy = { maintenance = true }
    """)
    ws.sql(total="SELECT sum(n) AS n FROM log")
    rows = []
    with closing(sqlite3.connect(ws.root / "log.db")) as database:
        database.execute("CREATE TABLE log (n INTEGER)")
        for count in (5000, 700, 100, 10, 1):
            rows += (new := range(len(rows), len(rows) + count))
            database.executemany("INSERT INTO log VALUES (?)", zip(new))
            database.commit()
            ws.build()
    assert statuses([Schedules(ws.project).run("tidy")]) == ["SUCCESS"]
    assert [each.stored for each in ws.project.history("total")][2:] == [False] * 3
    assert ws.rows("log") == [(n,) for n in rows]
    assert "total" not in ws.build()


def test_the_daemon_picks_up_edits(ws, schedules, now):
    seen, problems = [], []
    schedules.tick()
    daemon = Daemon(schedules, interval=0.01, on_firing=seen.append, on_problem=problems.append).start()
    try:
        ws.write("next.toml", DAILY + 'cron = "soon"').replace(ws.root / "headwater.toml")
        eventually(lambda: problems)
        now[0] += DAY
        eventually(lambda: seen)
    finally:
        daemon.stop()
    assert (statuses(seen), len(problems)) == (["RUNNING", "SUCCESS"], 1)


def test_the_daemon_command(ws, schedules):
    ws.settings('min_interval = "1s"\n' + DAILY + 'cron = "* * * * * *"')
    process = ws.spawn("schedule", "daemon")
    try:
        eventually(lambda: "SUCCESS" in statuses(schedules.history()))
    finally:
        process.terminate()
    assert "daily: SUCCESS" in process.communicate()[0]
    assert process.returncode == 0
    assert ws.json("schedule", "history")[-1]["group_id"]
    assert ws.json("schedule", "next", "@daily", "--from", "2025-01-01", "--count", 1) == ["2025-01-02T00:00:00+00:00"]


def test_success_and_refusal_are_told(ws, schedules):
    told = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            told.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        team = f'[notifications.team]\nurl = "json://127.0.0.1:{server.server_port}/"\n'
        ws.settings(team + DAILY + 'on_success = "team"\non_failure = ["team"]\n')
        schedules.run("daily")
        ws.sql(total="FROM nowhere")
        assert schedules.run("daily").status == "FAILED"
        server.shutdown()
    success, failure = told
    assert "Schedule daily succeeded" in success
    assert "Schedule daily failed" in failure and "nowhere" in failure
