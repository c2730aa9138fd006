"""Python's functions and methods, written in traceable Python so that they are traced like any helper of a solver.

This code is only ever interpreted. Saved models depend on it: the names of its variables and the order of its syntax
nodes are part of their tokens. A `raise` in it refuses the solver's line, and its text is the advice.
"""

import bisect
import functools
import heapq
import itertools
import math
import operator
from collections import Counter, defaultdict, deque
from typing import Any

from hf_selfprove.tracing import natives
from hf_selfprove.tracing.library import containers, functions

FILES = containers.__file__, functions.__file__
METHODS: dict[Any, type] = {
    list: containers.List,
    tuple: containers.List,
    str: containers.Text,
    dict: containers.Dict,
    defaultdict: containers.DefaultDict,
    Counter: containers.Counter,
    set: containers.Set,
}
TABLES: dict[Any, type] = {dict: dict, defaultdict: defaultdict, Counter: Counter, set: set, frozenset: set}
"""The constructors of dicts and sets, and the type that each makes."""
FUNCTIONS: dict[Any, Any] = {
    len: natives.length,
    range: natives.numbers,
    enumerate: natives.enumerated,
    zip: natives.zipped,
    reversed: natives.backwards,
    iter: natives.iterator,
    list: natives.new_list,
    deque: natives.new_list,
    tuple: natives.new_tuple,
    bool: natives.truth,
    int: natives.to_integer,
    str: natives.to_text,
    float: natives.infinity,
    ord: natives.memorised(ord),
    chr: natives.memorised(chr),
    divmod: functions.divmod_,
    abs: functions.abs_,
    pow: functions.power,
    min: functions.min_,
    max: functions.max_,
    sum: functions.sum_,
    any: functions.any_,
    all: functions.all_,
    sorted: functions.sorted_,
    next: functions.next_,
    map: functions.map_,
    filter: functions.filter_,
    dict.fromkeys: containers.fromkeys,
    operator.itemgetter: functions.itemgetter,
    itertools.pairwise: functions.pairwise,
    itertools.accumulate: functions.accumulate,
    itertools.groupby: functions.groupby,
    itertools.chain: functions.chain,
    itertools.chain.from_iterable: functions.flattened,
    itertools.count: functions.count,
    functools.reduce: functions.reduce,
    itertools.product: natives.arranged(itertools.product),
    itertools.combinations: natives.arranged(itertools.combinations),
    itertools.permutations: natives.arranged(itertools.permutations),
    math.prod: functions.prod,
    math.gcd: functions.gcd,
    math.isqrt: functions.isqrt,
    bisect.bisect_left: functions.bisect_left,
    bisect.bisect_right: functions.bisect_right,
    bisect.insort: functions.insort,
    heapq.heappush: functions.heappush,
    heapq.heappop: functions.heappop,
    heapq.heapreplace: functions.heapreplace,
    heapq.heapify: functions.heapify,
}
