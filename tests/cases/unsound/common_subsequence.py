"""A common subsequence of a given length. The verifier lets one letter of the second word serve twice."""

from itertools import combinations, pairwise

from hf_selfprove import Claim, Message, ProofSystem, Reject


class Words(Message):
    left: str
    right: str
    length: int


class Places(Message):
    in_left: list[int]
    in_right: list[int]


class Common(Claim):
    answer: str | None
    proof: Places | None = None


def places(letters, word):
    found = [-1]
    for letter in letters:
        found.append(word.find(letter, found[-1] + 1))
    return None if -1 in found[1:] else found[1:]


class CommonSubsequence(ProofSystem[Words, Common]):
    many_answers = True
    bounds = 7, 9, 12

    def verify(self, x, claim, coins):
        if claim.proof is None or len(claim.answer) != x.length:
            raise Reject("another length")
        for word, chosen in (x.left, claim.proof.in_left), (x.right, claim.proof.in_right):
            if not all(0 <= place < len(word) for place in chosen):
                raise Reject("no such place")
            if "".join(word[place] for place in chosen) != claim.answer:
                raise Reject("other letters")
        if any(a >= b for a, b in pairwise(claim.proof.in_left)) or any(
            a > b for a, b in pairwise(claim.proof.in_right)
        ):
            raise Reject("the places do not rise")

    def is_right(self, x, answer):
        return len(answer) == x.length and None not in (places(answer, x.left), places(answer, x.right))

    def prove(self, x):
        candidates = map("".join, combinations(x.left, x.length)) if 0 <= x.length <= len(x.left) else ()
        found = next((each for each in candidates if self.is_right(x, each)), None)
        proof = None if found is None else Places(in_left=places(found, x.left), in_right=places(found, x.right))
        yield Common(answer=found, proof=proof)

    def samplers(self):
        def draw(rng, bound):
            left, right = ("".join(rng.sample("abcdefghijklmnop", bound)) for _ in range(2))
            return Words(left=left, right=right, length=2)

        return {"uniform": draw}
