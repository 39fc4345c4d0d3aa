"""Whether a loop's source lets its calls be batched. Each line that is on the call's stack ends in `#`."""

import ast

import pytest

from pipeinstr.source.passes import passes_are_independent

DEPENDENT = {
    "branch": "for _ in steps:\n if a:\n  y = net(x) #\n else:\n  y = net(x * 2)\n x = x + y",
    "other-branch": "for _ in steps:\n if a:\n  y = net(x)\n else:\n  y = net(x * 2) #\n x = x + y",
    "chosen": "for _ in steps:\n y = net(x) #\n if y > 0:\n  x = left\n else:\n  x = right",
    "in-a-test": "for _ in steps:\n if net(x) > 0: #\n  x = left",
    "reset-at-times": "for _ in steps:\n y = net(x) #\n x = y\n if done:\n  x = start",
    "try": "for _ in steps:\n try:\n  y = net(x) #\n except Error:\n  y = 0\n x = y",
    "object": "for _ in steps:\n y = net(env.observe()) #\n env.apply(y)",
    "step": "for _ in steps:\n x = env.state\n y = net(x) #\n reward = env.step(y)",
    "agent": "for _ in steps:\n y = agent.choose() #\n agent.remember(y)",
    "global": "def move(y):\n global x\n x = y\ndef look():\n return x\nfor _ in steps:\n y = net(look()) #\n move(y)",
    "helper": "def push(to, y):\n to.append(y)\nfor _ in steps:\n y = net(past[-3:]) #\n push(past, y)",
    "method": "class A:\n def keep(self, y):\n  self.x = y\n def run(self):\n  for _ in steps:\n"
    "   y = net(self.x) #\n   self.keep(y)",
    "refit": "for x, y in rows:\n net.predict(x) #\n net.partial_fit(x, y)",
    "recursion": "def search(s):\n v = net(s) #\n return search(best(v))\nfor s in games:\n search(s) #",
    "mutual": "def a(s):\n net(s) #\n b(s) #\ndef b(s):\n a(s) #\nfor s in games:\n a(s) #",
}
INDEPENDENT = {
    "plain": "for x in xs:\n out.append(net(x)) #",
    "branch": "for x in xs:\n if a:\n  y = net(x) #\n else:\n  y = net(x * 2)\n out.append(y)",
    "loaded-in-branches": "for f in files:\n if a:\n  x = load(f)\n else:\n  x = read(f)\n x = net(x) #",
    "filter": "for x in xs:\n y = net(x) #\n if y > 0:\n  kept.append(x)\n  count += 1",
    "module": "import numpy as np\nfor x in xs:\n y = net(np.array(x)) #\n np.save(name, y)",
    "decoder": "for t in texts:\n y = net(tok(t)) #\n print(tok.decode(y), tok)",
    "method": "class A:\n def keep(self, y):\n  self.out.append(y)\n def run(self):\n  for x in xs:\n"
    "   y = net(self.prepare(x)) #\n   self.keep(y)",
    "same-name": "class A:\n def predict(self, x):\n  return self.net.predict(x) #\nfor x in xs:\n a.predict(x) #",
}


def judge(source, order=None):
    lines = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("#")]
    tree = ast.parse(source)
    return passes_are_independent((tree, line) for line in order or lines)


@pytest.mark.parametrize("name", DEPENDENT)
def test_passes_that_feed_each_other(name):
    assert judge(DEPENDENT[name], [2, 5, 3, 7] if name == "mutual" else None) is False


@pytest.mark.parametrize("name", INDEPENDENT)
def test_passes_that_could_be_batched(name):
    assert judge(INDEPENDENT[name]) is True
