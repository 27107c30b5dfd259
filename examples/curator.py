"""A trusted curator publishes exact daily counts privately: `python examples/curator.py`"""

from hushgram_server import Publisher

# Each of 3,000 people is in one of three places on each day. On day 12, many go home.
days = [[1500, 1000, 500]] * 12 + [[300, 2200, 500]] * 8

publisher = Publisher(size=3, epsilon=1.0, window=7)
for day, exact_counts in enumerate(days):
    release = publisher.publish(exact_counts)
    counts = " ".join(f"{count:6.0f}" for count in release.counts)
    status = "repeated" if release.repeated else "fresh"
    print(f"day {day:2}: {counts}  {status:8}  spent {float(release.epsilon_spent):.3f}")
