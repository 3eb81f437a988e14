"""Running unattended: schedules, flows and notifications."""
