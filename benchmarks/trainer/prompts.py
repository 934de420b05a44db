"""Writes short prompts, each a template with a topic: `python -m benchmarks.trainer.prompts COUNT`.

The demo's conversations are SmolLM2-135M-Instruct's answers to those that start with "Write".
"""

import json
import random
import sys

TEMPLATES = (
    "Write a short email asking a friend for advice about {}.",
    "Give three tips for a beginner at {}.",
    "Why do people enjoy {}?",
    "Write a thank-you note to someone who taught you {}.",
    "What equipment is needed for {}?",
    "Describe a day spent on {}.",
    "What is a common mistake in {}?",
    "Explain {} to a child.",
)
TOPICS = """
archery astronomy badminton baking ballet baseball basketball beekeeping biology birdwatching blogging
bookbinding botany bowling boxing budgeting calculus calligraphy camping canoeing carpentry ceramics chemistry
chess climbing composting cooking cricket crochet cycling dancing darts debating diving drawing drumming
economics editing electronics embroidery farming fencing filmmaking fishing football foraging French gardening
genealogy geography geology geometry German golf gymnastics hiking history hockey investing Italian Japanese
jogging journalism judo juggling karate kayaking knitting Latin magic marketing meditation music origami
painting philosophy photography physics Pilates plumbing podcasting poetry pottery programming psychology
quilting reading robotics rowing rugby running sailing sculpture sewing singing skating sketching skiing
snorkeling snowboarding Spanish statistics storytelling surfing swimming teaching tennis theater translation
traveling typing volleyball volunteering weaving welding woodworking wrestling writing yoga
"""

if __name__ == "__main__":
    prompts = [template.format(topic) for template in TEMPLATES for topic in TOPICS.split()]
    for prompt in random.Random(0).sample(prompts, int(sys.argv[1])):
        print(json.dumps({"prompt": prompt}))
