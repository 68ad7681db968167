package jwt

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/hermod-broker/hermod/internal/util/pemfile"
)

// pemKeys takes only the key from a certificate, and does not check its dates.
func pemKeys(content []byte) (keys []key, err error) {
	blocks, err := pemfile.Blocks("the text", content)
	if err != nil {
		return nil, err
	}
	var previous *x509.Certificate
	for _, block := range blocks {
		material, err := pemMaterial(block)
		if err != nil {
			return nil, err
		}
		if certificate, ok := material.(*x509.Certificate); ok {
			// The rest of a chain vouches for the signer's key, and does not sign tokens.
			inChain := previous != nil && bytes.Equal(previous.RawIssuer, certificate.RawSubject) &&
				!bytes.Equal(previous.RawIssuer, previous.RawSubject)
			if previous, material = certificate, certificate.PublicKey; inChain {
				continue
			}
		}
		k, err := publicKey(material)
		if err != nil {
			return nil, err
		}
		keys = append(keys, k)
	}
	if keys == nil {
		return nil, errors.New("no key in PEM was found; one starts with -----BEGIN PUBLIC KEY-----")
	}
	return keys, nil
}

// pemMaterial returns a public key or a certificate.
func pemMaterial(block *pem.Block) (material any, err error) {
	switch label := block.Type; {
	case label == "PUBLIC KEY":
		material, err = x509.ParsePKIXPublicKey(block.Bytes)
	case label == "RSA PUBLIC KEY":
		material, err = x509.ParsePKCS1PublicKey(block.Bytes)
	case label == "CERTIFICATE":
		material, err = x509.ParseCertificate(block.Bytes)
	case strings.Contains(label, "PRIVATE"), label == "EC PARAMETERS":
		return nil, errors.New("the key is a private one; the broker needs only its public half, which openssl pkey -pubout writes")
	default:
		return nil, fmt.Errorf("a PEM block is a %.40s, not a PUBLIC KEY, an RSA PUBLIC KEY or a CERTIFICATE", label)
	}
	if err != nil {
		return nil, fmt.Errorf("the %s is damaged, or %w", block.Type, errKeyType)
	}
	return material, nil
}
