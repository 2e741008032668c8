"""Thirty programs as their users would write them: genomics, control, audio, geodesy, epidemics
and games, with their classes, draws, prints and SciPy calls.

    python compare_calls.py domains.py

Needs scipy and numba. `least` is the speedup over plain Python that a user expects.
"""

import math
import random
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import scipy.signal
import scipy.special
import scipy.stats
from cases import Cases

CASES = Cases()
case = CASES.case


# Genomics


def bases(rng, count):
    return rng.integers(0, 4, count).astype(np.uint8)


@case(20, lambda r: (bases(r, 300), bases(r, 400)))
def local_alignment(read, reference, match=2, mismatch=-3, opening=-5, extension=-1):
    rows, columns = len(read) + 1, len(reference) + 1
    score, up, left = (np.zeros((rows, columns), np.int32) for _ in range(3))
    best, where = 0, (0, 0)
    for i in range(1, rows):
        for j in range(1, columns):
            up[i, j] = max(score[i - 1, j] + opening, up[i - 1, j] + extension)
            left[i, j] = max(score[i, j - 1] + opening, left[i, j - 1] + extension)
            diagonal = score[i - 1, j - 1] + (
                match if read[i - 1] == reference[j - 1] else mismatch
            )
            score[i, j] = max(0, diagonal, up[i, j], left[i, j])
            if score[i, j] > best:
                best, where = score[i, j], (i, j)
    return best, where


@case(20, lambda r: (bases(r, 200_000), 7))
def kmer_spectrum(genome, k):
    counts = np.zeros(4**k, dtype=np.int64)
    code, mask = 0, 4**k - 1
    for position, base in enumerate(genome):
        code = ((code << 2) | int(base)) & mask
        if position >= k - 1:
            counts[code] += 1
    print(f"{np.count_nonzero(counts)} distinct {k}-mers, the commonest {counts.max()} times")
    return np.bincount(counts)


@case(1.5, lambda r: (r.integers(0, 3, (800, 3000)).astype(np.int8), r.normal(size=800)))
def association_scan(genotypes, trait):
    people = len(trait)
    frequency = genotypes.mean(axis=0) / 2
    dosage = (genotypes - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency))
    centred = trait - trait.mean()
    slope = dosage.T @ centred / (dosage**2).sum(axis=0)
    residual = centred[:, None] - dosage * slope
    error = np.sqrt((residual**2).sum(axis=0) / (people - 2) / (dosage**2).sum(axis=0))
    return -np.log10(2 * scipy.stats.t.sf(np.abs(slope / error), people - 2))


class IslandModel:
    def __init__(self):
        self.start = np.log([0.5, 0.5])
        self.moves = np.log([[0.99, 0.01], [0.03, 0.97]])
        self.emits = np.log([[0.3, 0.2, 0.2, 0.3], [0.1, 0.4, 0.4, 0.1]])

    def decode(self, sequence):
        best = self.start + self.emits[:, sequence[0]]
        came_from = np.zeros((len(sequence), 2), dtype=int)
        for t in range(1, len(sequence)):
            ways = best[:, None] + self.moves
            came_from[t] = ways.argmax(axis=0)
            best = ways.max(axis=0) + self.emits[:, sequence[t]]
        path = [int(best.argmax())]
        for t in range(len(sequence) - 1, 0, -1):
            path.append(came_from[t, path[-1]])
        return np.array(path[::-1])


@case(10, lambda r: (IslandModel(), bases(r, 20_000)))
def find_islands(model, sequence):
    return model.decode(sequence).mean()


@case(1, lambda r: (r, 500, 300, 400))
def genetic_drift(rng, population, loci, generations):
    frequency, diversity = np.full(loci, 0.3), []
    for generation in range(generations):
        favoured = frequency * 1.01 / (1 + 0.01 * frequency)
        frequency = rng.binomial(2 * population, favoured) / (2 * population)
        diversity.append(np.mean(2 * frequency * (1 - frequency)))
        if diversity[-1] < 1e-6:
            print("all loci are fixed after", generation, "generations")
            break
    return frequency, np.array(diversity)


# Control


@dataclass
class Pid:
    kp: float
    ki: float
    kd: float
    limit: float = 5.0
    integral: float = 0.0
    previous: float | None = None

    def update(self, error, dt):
        slope = 0.0 if self.previous is None else (error - self.previous) / dt
        self.previous = error
        wanted = self.kp * error + self.ki * self.integral + self.kd * slope
        output = float(np.clip(wanted, -self.limit, self.limit))
        if output == wanted:
            self.integral += error * dt
        return output


@case(20, lambda r: (Pid(4.0, 1.5, 0.8), r, 30_000))
def hold_position(controller, rng, steps, dt=0.001):
    position = speed = 0.0
    log = []
    for step in range(steps):
        target = 1.0 if step * dt % 10 < 5 else -1.0
        force = controller.update(target - position + rng.normal(0, 1e-4), dt)
        speed += (force - 0.4 * speed - position) * dt
        position += speed * dt
        log.append((step * dt, position, force))
    return np.array(log)


def plant(rng):
    return np.eye(6) + 0.05 * rng.normal(size=(6, 6)), rng.normal(size=(6, 2))


@case(3, lambda r: (*plant(r), 2000))
def finite_horizon_gains(a, b, horizon):
    q, r = np.eye(len(a)), 0.1 * np.eye(b.shape[1])
    p, gains = q, []
    for _ in range(horizon):
        k = np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
        p = q + k.T @ r @ k + (a - b @ k).T @ p @ (a - b @ k)
        gains.append(k)
    return np.stack(gains[::-1]), p


class Tracker:
    def __init__(self):
        self.x, self.p = np.array([10.0, 5.0, 0.0, 0.0]), np.eye(4)
        self.f = np.block([[np.eye(2), 0.1 * np.eye(2)], [np.zeros((2, 2)), np.eye(2)]])
        self.q, self.r = 1e-3 * np.eye(4), np.diag([0.1, 0.001])

    def predict(self):
        self.x = self.f @ self.x
        self.p = self.f @ self.p @ self.f.T + self.q

    def correct(self, seen):
        east, north = self.x[:2]
        distance = math.hypot(east, north)
        h = np.array(
            [
                [east / distance, north / distance, 0, 0],
                [-north / distance**2, east / distance**2, 0, 0],
            ]
        )
        surprise = seen - np.array([distance, math.atan2(north, east)])
        surprise[1] = (surprise[1] + np.pi) % (2 * np.pi) - np.pi
        gain = self.p @ h.T @ np.linalg.inv(h @ self.p @ h.T + self.r)
        self.x = self.x + gain @ surprise
        self.p = (np.eye(4) - gain @ h) @ self.p


@case(5, lambda r: (Tracker(), [11, 0.46] + [0.3, 0.03] * r.normal(size=(3000, 2))))
def radar_track(tracker, echoes):
    track = np.empty((len(echoes), 2))
    for i, echo in enumerate(echoes):
        tracker.predict()
        tracker.correct(echo)
        track[i] = tracker.x[:2]
    return track


@case(1.5, lambda r: (r.normal(size=(8, 8)) - 3 * np.eye(8), r.normal(size=8), r.normal(size=8)))
def bode(a, b, c):
    omega = np.logspace(-2, 3, 2000)
    response = np.array([c @ np.linalg.solve(1j * w * np.eye(len(a)) - a, b) for w in omega])
    return 20 * np.log10(np.abs(response)), np.degrees(np.unwrap(np.angle(response)))


def pendulum(state, push):
    angle, spin = state[:, 0], state[:, 1]
    spin = np.clip(spin + (15 * np.sin(angle) + 3 * push) * 0.05, -8, 8)
    return np.stack([angle + 0.05 * spin, spin], axis=1)


@case(1.2, lambda r: (r, 1000, 30))
def sampled_planner(rng, samples, horizon):
    plan = np.zeros(horizon)
    for _ in range(10):
        pushes = np.clip(plan + 0.5 * rng.standard_normal((samples, horizon)), -2, 2)
        state, cost = np.tile([np.pi, 0.0], (samples, 1)), np.zeros(samples)
        for t in range(horizon):
            state = pendulum(state, pushes[:, t])
            cost += 1 - np.cos(state[:, 0]) + 0.1 * state[:, 1] ** 2
        plan = scipy.special.softmax(-cost) @ pushes
    return plan


# Audio


def sound(rng, count=96_000):
    return np.sin(np.arange(count) * 0.05) * 0.5 + 0.1 * rng.normal(size=count)


class Compressor:
    def __init__(self, threshold=-12.0, ratio=4.0, rate=48_000):
        self.threshold, self.ratio, self.level = threshold, ratio, 0.0
        self.attack, self.release = (math.exp(-1 / (rate * t)) for t in (0.005, 0.1))

    def __call__(self, sample):
        pole = self.attack if abs(sample) > self.level else self.release
        self.level = pole * self.level + (1 - pole) * abs(sample)
        over = 20 * math.log10(max(self.level, 1e-9)) - self.threshold
        return sample * 10 ** (-max(over, 0.0) * (1 - 1 / self.ratio) / 20)


@case(10, lambda r: (Compressor(), sound(r)))
def compress(compressor, samples):
    return np.array([compressor(sample) for sample in samples], dtype=np.float32)


@case(10, lambda r: (r, 220.0, 2.0))
def pluck(rng, pitch, seconds, rate=44_100):
    string = rng.uniform(-1, 1, int(rate / pitch))
    wave = np.zeros(int(rate * seconds))
    for n in range(len(wave)):
        at = n % len(string)
        wave[n] = string[at]
        string[at] = 0.996 * 0.5 * (string[at] + string[(at + 1) % len(string)])
    return (wave / np.abs(wave).max() * 32767).astype(np.int16)


@case(1.2, lambda r: (sound(r, 160_000),))
def mel_cepstra(samples, rate=16_000, size=512, hop=160, bands=40):
    samples = np.append(samples[0], samples[1:] - 0.97 * samples[:-1])
    starts = np.arange(0, len(samples) - size, hop)
    frames = samples[starts[:, None] + np.arange(size)] * np.hamming(size)
    power = np.abs(np.fft.rfft(frames)) ** 2 / size
    mels = np.linspace(0, 2595 * np.log10(1 + rate / 2 / 700), bands + 2)
    edges = np.floor((size + 1) * 700 * (10 ** (mels / 2595) - 1) / rate).astype(int)
    filters = np.zeros((bands, size // 2 + 1))
    for m in range(bands):
        low, centre, high = edges[m : m + 3]
        for k in range(low, centre):
            filters[m, k] = (k - low) / (centre - low)
        for k in range(centre, high):
            filters[m, k] = (high - k) / (high - centre)
    cosines = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(13)))
    return np.log(power @ filters.T + 1e-10) @ cosines


@case(3, lambda r: (sound(r, 20_000),))
def pitch_track(samples, rate=16_000, window=400, longest=300):
    pitches = []
    for start in range(0, len(samples) - window - longest, window):
        frame = samples[start : start + window + longest]
        gaps = np.zeros(longest)
        for lag in range(1, longest):
            gaps[lag] = np.sum((frame[:window] - frame[lag : lag + window]) ** 2)
        gaps[1:] *= np.arange(1, longest) / np.cumsum(gaps[1:])
        dips = np.where(gaps[20:] < 0.2)[0]
        pitches.append(rate / (dips[0] + 20) if len(dips) else 0.0)
    return np.array(pitches)


@case(5, lambda r: (sound(r, 20_000), r.normal(size=20_000)))
def cancel_echo(near, far, taps=64, step=0.3):
    near = scipy.signal.lfilter([1, -1], [1, -0.995], near)
    weights, clean = np.zeros(taps), np.zeros_like(near)
    for n in range(taps, len(near)):
        recent = far[n - taps : n][::-1]
        clean[n] = near[n] - weights.dot(recent)
        weights += step * clean[n] * recent / (recent.dot(recent) + 1e-6)
    print("echo loss: %.1f dB" % (10 * np.log10(near.var() / clean.var())))  # noqa: UP031
    return clean, weights


# Geodesy


class Ellipsoid(NamedTuple):
    a: float
    f: float

    @property
    def e2(self):
        return self.f * (2 - self.f)


WGS84 = Ellipsoid(6378137.0, 1 / 298.257223563)


def places(rng, count):
    return rng.uniform(-60, 60, count), rng.uniform(-80, 80, count)


def geodesic(lat1, lon1, lat2, lon2, shape=WGS84):
    u1, u2 = (math.atan((1 - shape.f) * math.tan(math.radians(lat))) for lat in (lat1, lat2))
    gap = turn = math.radians(lon2 - lon1)
    s1, c1, s2, c2 = math.sin(u1), math.cos(u1), math.sin(u2), math.cos(u2)
    for _ in range(100):
        sine = math.hypot(c2 * math.sin(turn), c1 * s2 - s1 * c2 * math.cos(turn))
        if sine == 0:
            return 0.0
        cosine = s1 * s2 + c1 * c2 * math.cos(turn)
        arc, heading = math.atan2(sine, cosine), c1 * c2 * math.sin(turn) / sine
        squared = 1 - heading**2
        middle = cosine - 2 * s1 * s2 / squared
        c = shape.f / 16 * squared * (4 + shape.f * (4 - 3 * squared))
        series = arc + c * sine * (middle + c * cosine * (2 * middle**2 - 1))
        before, turn = turn, gap + (1 - c) * shape.f * heading * series
        if abs(turn - before) < 1e-12:
            break
    else:
        raise ValueError("the points are nearly antipodal")
    return shape.a * (1 - shape.f) * arc * (1 + squared * shape.e2 / 4)


@case(5, lambda r: places(r, 5000))
def route_length(lat, lon):
    return sum(geodesic(lat[i], lon[i], lat[i + 1], lon[i + 1]) for i in range(len(lat) - 1))


@case(2, lambda r: (r.normal(size=(200_000, 3)) * 1e5 + [4e6, 1e6, 4.8e6],))
def to_geodetic(points):
    x, y, z = points.T
    across = np.hypot(x, y)
    lat = np.arctan2(z, across * (1 - WGS84.e2))
    for _ in range(5):
        normal = WGS84.a / np.sqrt(1 - WGS84.e2 * np.sin(lat) ** 2)
        height = across / np.cos(lat) - normal
        lat = np.arctan2(z, across * (1 - WGS84.e2 * normal / (normal + height)))
    return np.column_stack([np.rad2deg(lat), np.rad2deg(np.arctan2(y, x)), height])


def satellites(rng):
    sky = rng.normal(size=(9, 3)) + [2, 0.5, 2]
    sky *= 2.6e7 / np.linalg.norm(sky, axis=1, keepdims=True)
    return sky, np.linalg.norm(sky - [4e6, 1e6, 4.8e6], axis=1) + rng.normal(900, 3, (400, 9))


@case(2, satellites)
def position_fixes(sky, epochs):
    fixes = []
    for ranges in epochs:
        guess = np.zeros(4)
        while True:
            lines = sky - guess[:3]
            distances = np.linalg.norm(lines, axis=1)
            design = np.hstack([-lines / distances[:, None], np.ones((len(sky), 1))])
            change, *_ = np.linalg.lstsq(design, ranges - distances - guess[3], rcond=None)
            guess += change
            if np.linalg.norm(change) < 1e-3:
                break
        fixes.append(guess)
    return np.array(fixes)


@case(10, lambda r: (*(np.tril(r.normal(size=(41, 41))) * 1e-6 for _ in "cs"), *places(r, 100)))
def geoid_heights(c, s, lats, lons):
    degree, heights = len(c) - 1, np.zeros(len(lats))
    for at, (lat, lon) in enumerate(zip(np.radians(lats), np.radians(lons), strict=True)):
        p = np.zeros((degree + 1, degree + 1))
        p[0, 0] = 1.0
        for n in range(1, degree + 1):
            p[n, n] = p[n - 1, n - 1] * np.cos(lat) * np.sqrt((2 * n + 1) / (2 * n))
            for m in range(n):
                p[n, m] = np.sqrt((4 * n * n - 1) / (n * n - m * m)) * np.sin(lat) * p[n - 1, m]
                if n > m + 1:
                    fall = (2 * n + 1) * ((n - 1) ** 2 - m * m) / ((2 * n - 3) * (n * n - m * m))
                    p[n, m] -= np.sqrt(fall) * p[n - 2, m]
        orders = np.arange(degree + 1) * lon
        heights[at] = WGS84.a * np.sum(p * (c * np.cos(orders) + s * np.sin(orders)))
    return heights


@case(2, lambda r: (r.normal(size=(900, 900)).cumsum(0).cumsum(1).astype(np.float32), 30.0))
def hillshade(elevation, spacing, azimuth=315, altitude=45):
    south, east = np.gradient(elevation, spacing)
    slope, aspect = np.arctan(np.hypot(east, south)), np.arctan2(-east, south)
    zenith, sun = math.radians(90 - altitude), math.radians(azimuth)
    lit = math.cos(zenith) * np.cos(slope) + math.sin(zenith) * np.sin(slope) * np.cos(sun - aspect)
    return 255 * lit.clip(0, 1)


# Epidemics


@case(10, lambda r: (r, {"beta": 0.3, "gamma": 0.1}, 30_000))
def outbreak_events(rng, rates, people):
    t, susceptible, ill = 0.0, people - 20, 20
    times, counts = [t], [ill]
    while ill > 0:
        infection = rates["beta"] * susceptible * ill / people
        total = infection + rates["gamma"] * ill
        t += rng.exponential(1 / total)
        if rng.random() * total < infection:
            susceptible, ill = susceptible - 1, ill + 1
        else:
            ill -= 1
        times.append(t)
        counts.append(ill)
    print(f"peak of {max(counts)} on day {times[int(np.argmax(counts))]:.0f}")
    return np.array(times), np.array(counts)


def runge_kutta(slope, y, times):
    found = [y]
    for t, dt in zip(times, np.diff(times), strict=False):
        k1 = slope(t, y)
        k2 = slope(t + dt / 2, y + dt / 2 * k1)
        k3 = slope(t + dt / 2, y + dt / 2 * k2)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(t + dt, y + dt * k3))
        found.append(y)
    return np.array(found)


@case(5, lambda r: (r.uniform(0, 1.5, (16, 16)), r.uniform(1e5, 1e6, 16)))
def ages_and_lockdown(contacts, people):
    def slope(t, y):
        s, e, i, _ = y.reshape(4, -1)
        force = (0.02 if 40 <= t < 100 else 0.05) * contacts @ (i / people)
        return np.concatenate([-force * s, force * s - e / 5, e / 5 - i / 7, i / 7])

    start = np.concatenate([people - 10, np.zeros(16), np.full(16, 10.0), np.zeros(16)])
    return runge_kutta(slope, start, np.linspace(0, 300, 1501))


class Health(IntEnum):
    SUSCEPTIBLE = 0
    ILL = 1
    RECOVERED = 2


@dataclass
class Town:
    friends: np.ndarray
    health: np.ndarray
    curve: list = field(default_factory=list)

    def day(self):
        for person in np.flatnonzero(self.health == Health.ILL):
            for friend in self.friends[person]:
                if self.health[friend] == Health.SUSCEPTIBLE and random.random() < 0.04:
                    self.health[friend] = Health.ILL
            if random.random() < 0.1:
                self.health[person] = Health.RECOVERED
        self.curve.append(int((self.health == Health.ILL).sum()))


@case(10, lambda r: (Town(r.integers(0, 3000, (3000, 8)), (r.random(3000) < 0.01) * 1), 100))
def spread_by_contact(town, days):
    for _ in range(days):
        town.day()
        if not town.curve[-1]:
            break
    return np.bincount(town.health, minlength=len(Health)) / len(town.health)


@case(3, lambda r: (r.poisson(50 + 40 * np.sin(np.arange(700) / 40)),))
def reproduction_number(cases, week=7):
    interval = scipy.stats.gamma.pdf(np.arange(1, 21), a=2.5, scale=2.0)
    interval /= interval.sum()
    pressure = np.zeros(len(cases))
    for t in range(1, len(cases)):
        back = min(t, len(interval))
        pressure[t] = np.dot(cases[t - back : t][::-1], interval[:back])
    mean, spread = np.full((2, len(cases)), np.nan)
    for t in range(week, len(cases)):
        shape = 1 + cases[t - week + 1 : t + 1].sum()
        rate = 0.2 + pressure[t - week + 1 : t + 1].sum()
        mean[t], spread[t] = shape / rate, np.sqrt(shape) / rate
    return mean, spread


@case(1, lambda r: (r, r.poisson(30 * np.exp(np.sin(np.arange(100) / 15))), 2000))
def filter_cases(rng, reports, particles):
    level, evidence = rng.normal(np.log(30), 0.3, particles), 0.0
    for count in reports:
        level += rng.normal(0, 0.1, particles)
        fit = scipy.stats.poisson.logpmf(count, np.exp(level))
        evidence += scipy.special.logsumexp(fit) - np.log(particles)
        weights = np.exp(fit - fit.max())
        points = (rng.random() + np.arange(particles)) / particles
        level = level[np.searchsorted(np.cumsum(weights / weights.sum()), points)]
    return evidence, np.percentile(np.exp(level), [5, 50, 95])


# Games

DIRECTIONS = [(0, 1), (1, 0), (1, 1), (1, -1)]


def has_four(board, row, column):
    for dr, dc in DIRECTIONS:
        run = 1
        for sign in (1, -1):
            r, c = row + sign * dr, column + sign * dc
            while 0 <= r < 6 and 0 <= c < 7 and board[r, c] == board[row, column]:
                run, r, c = run + 1, r + sign * dr, c + sign * dc
        if run >= 4:
            return True
    return False


@case(10, lambda r: (500,))
def random_playouts(games):
    wins = {1: 0, -1: 0}
    for _ in range(games):
        board, heights, player = np.zeros((6, 7), np.int8), [0] * 7, 1
        for _ in range(42):
            column = random.choice([c for c in range(7) if heights[c] < 6])
            board[heights[column], column] = player
            heights[column] += 1
            if has_four(board, heights[column] - 1, column):
                wins[player] += 1
                break
            player = -player
    return wins


@case(20, lambda r: (r.random((150, 150)) < 0.25, (75, 75)))
def steps_from(walls, start):
    distance = np.full(walls.shape, -1)
    distance[start] = 0
    frontier = [start]
    while frontier:
        reached = []
        for row, column in frontier:
            for r, c in (row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1):
                inside = 0 <= r < walls.shape[0] and 0 <= c < walls.shape[1]
                if inside and not walls[r, c] and distance[r, c] < 0:
                    distance[r, c] = distance[row, column] + 1
                    reached.append((r, c))
        frontier = reached
    return distance


@dataclass
class Flock:
    position: np.ndarray
    velocity: np.ndarray

    def fly(self, sight=0.1):
        offsets = self.position[None] - self.position[:, None]
        distances = np.linalg.norm(offsets, axis=-1)
        np.fill_diagonal(distances, np.inf)
        near = distances < sight
        count = np.maximum(near.sum(axis=1, keepdims=True), 1)
        cohesion = (offsets * near[..., None]).sum(axis=1) / count
        alignment = near @ self.velocity / count - self.velocity
        crowding = (offsets * (distances < sight / 4)[..., None]).sum(axis=1)
        self.velocity += 0.02 * cohesion + 0.05 * alignment - 0.1 * crowding
        self.position = (self.position + self.velocity) % 1.0


@case(3, lambda r: (Flock(r.random((400, 2)), 0.01 * r.normal(size=(400, 2))), 12))
def flocking(flock, frames):
    for _ in range(frames):
        flock.fly()


class Corridor:
    MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))

    def __init__(self, size):
        self.size, self.at = size, (0, 0)

    def reset(self):
        self.at = (0, 0)
        return 0

    def step(self, action):
        dr, dc = self.MOVES[action]
        row = min(max(self.at[0] + dr, 0), self.size - 1)
        column = min(max(self.at[1] + dc, 0), self.size - 1)
        self.at = row, column
        done = self.at == (self.size - 1, self.size - 1)
        return row * self.size + column, 10.0 if done else -1.0, done


@case(10, lambda r: (Corridor(8), r, 400))
def learn_to_walk(world, rng, episodes):
    values, curiosity = np.zeros((world.size**2, 4)), 1.0
    for episode in range(episodes):
        state, done, earned = world.reset(), False, 0.0
        while not done:
            action = rng.integers(4) if rng.random() < curiosity else np.argmax(values[state])
            after, reward, done = world.step(action)
            values[state, action] += 0.5 * (reward + values[after].max() - values[state, action])
            state, earned = after, earned + reward
        curiosity = max(0.05, curiosity * 0.98)
        if (episode + 1) % 100 == 0:
            print(f"episode {episode + 1:4d}: {earned:+.1f}")
    return values


@case(10, lambda r: (r.integers(0, 200, (40_000, 2)), r.choice([0, 0.5, 1], 40_000)))
def elo_ratings(pairings, scores, k=24):
    ratings, played = np.full(200, 1500.0), np.zeros(200, int)
    for (white, black), score in zip(pairings, scores, strict=True):
        if white == black:
            continue
        expected = 1 / (1 + 10 ** ((ratings[black] - ratings[white]) / 400))
        change = (2 * k if min(played[white], played[black]) < 30 else k) * (score - expected)
        ratings[white] += change
        ratings[black] -= change
        played[[white, black]] += 1
    return ratings, np.argsort(-ratings)[:10]
